# Diagonal, triangular and symmetric matrices, and `I`. Each is read as a broadcast over what it stores, so it takes
# part in any program with no copy.

const Triangular = LinearAlgebra.UpperOrLowerTriangular
const Mirrored = Union{Symmetric,Hermitian}
const Structured = Union{Diagonal,Triangular,Mirrored}

"`W{<:Any,<:OnDevice}`, for defining a method that is more specific than LinearAlgebra's for `W`."
on_device(W::Type) = W{<:Any,<:OnDevice}

# As LinearAlgebra spells the matrices that equal their adjoints.
const SELF_ADJOINT = (Symmetric{<:Real,<:OnDevice}, Hermitian{<:Real,<:OnDevice},
                      Hermitian{Complex{T},<:OnDevice} where {T<:Real})

# How far above the diagonal each element lies.
heights(x::AbstractMatrix) = lazily(-, coordinates(x, 2), coordinates(x, 1))

is_upper(x::Triangular) = x isa Union{UpperTriangular,UnitUpperTriangular}
is_upper(x::Mirrored) = x.uplo == 'U'
is_unit(x::Structured) = x isa Union{UnitUpperTriangular,UnitLowerTriangular}

# Positive within the stored triangle, and 0 on the diagonal.
depths(x::Union{Triangular,Mirrored}) = is_upper(x) ? heights(x) : lazily(-, heights(x))

spelt_out(x::Diagonal) = lazily((v, height) -> ifelse(height == 0, v, zero(v)), x.diag, heights(x))
spelt_out(x::Symmetric) =
    lazily((v, mirror, depth) -> ifelse(depth >= 0, v, mirror), x.data, transpose(x.data), depths(x))

function spelt_out(x::Hermitian)
    pick(v, mirror, depth) = ifelse(depth > 0, v, ifelse(depth < 0, mirror, oftype(v, real(v))))
    return lazily(pick, x.data, x.data', depths(x))
end

function spelt_out(x::Triangular)
    is_unit(x) || return lazily((v, depth) -> ifelse(depth >= 0, v, zero(v)), x.data, depths(x))
    return lazily((v, depth) -> ifelse(depth > 0, v, ifelse(depth == 0, oneunit(v), zero(v))), x.data, depths(x))
end

layout(inputs::Inputs, @nospecialize(x::Structured)) = layout(inputs, spelt_out(x))

# Writes what the matrix stores, and throws if that leaves it unlike the source.
function assign!(@nospecialize(source), @nospecialize(x::Structured), ::Nothing=nothing)
    new = assign!(source, similar(parent(x), size(x)))
    if x isa Diagonal
        x.diag .= view(new, diagind(new))
    else
        x.data .= ifelse.(depths(x) .>= is_unit(x), new, x.data)
    end
    problem = ArgumentError("the result does not have the structure of a $(nameof(typeof(x))) matrix")
    require(are_alike((a, b) -> (a == b) | isnan(b), x, new), problem)
    return x
end

for W in map(on_device, STRUCTURES)
    @eval begin
        Broadcast.BroadcastStyle(::Type{<:$W}) = Style{2}()
        Base.collect(x::$W) = collect(dense(x))
        Base.Matrix{T}(x::$W) where {T} = convert(Matrix{T}, collect(x))
        Base.copyto!(to::DeviceMatrix, from::$W) = copy_elements!(to, from)
        Base.copyto!(to::Matrix, from::$W) = copy_elements!(to, from)
        Base.print_array(io::IO, x::$W) = Base.print_array(io, collect(x))
        Base._show_nonempty(io::IO, x::$W, prefix::String) = Base._show_nonempty(io, collect(x), prefix)
        Base._maybe_reshape(::IndexCartesian, x::$W, indices...) = x
        Base._unsafe_getindex(::IndexStyle, x::$W, indices::Union{Real,AbstractArray}...) =
            materialize(inputs -> view_layout(inputs, x, indices))
        Base.mapreduce(f, operator, x::$W; options...) = mapreduce(f, operator, spelt_out(x); options...)
        Base._any(f, x::$W, ::Colon) = mapreduce(as_bool(f), |, x; init=false)
        Base._all(f, x::$W, ::Colon) = mapreduce(as_bool(f), &, x; init=true)
        Base.:(==)(x::$W, y::DeviceMatrix) = are_alike(==, x, y)
        Base.:(==)(x::DeviceMatrix, y::$W) = are_alike(==, x, y)
        Base.isapprox(x::$W, y::DeviceMatrix; options...) = isapprox(dense(x), y; options...)
        Base.isapprox(x::DeviceMatrix, y::$W; options...) = isapprox(x, dense(y); options...)
        LinearAlgebra.norm(x::$W, p::Real=2) = norm(dense(x), p)
    end
end

# One of these on the host is then refused by name, as an Array is.
Broadcast.BroadcastStyle(::Style{N}, ::LinearAlgebra.StructuredMatrixStyle) where {N} = Style{max(N, 2)}()

for W in map(on_device, filter(!=(Diagonal), STRUCTURES))
    @eval Base.:(==)(x::$W, y::$W) = are_alike(==, x, y)
end

const DeviceDiagonal = on_device(Diagonal)

Base.show(io::IO, x::DeviceDiagonal) = show(io, Diagonal(collect(x.diag)))
Base.similar(x::on_device(Hermitian), ::Type{T}) where {T} = Hermitian(fill!(similar(x.data, T), 0), Symbol(x.uplo))
LinearAlgebra.diag(x::DeviceDiagonal, k::Integer=0) =
    k == 0 ? copy(x.diag) : fill!(similar(x.diag, max(0, length(x.diag) - abs(k))), 0)
LinearAlgebra.rmul!(x::DeviceDiagonal, factor::Number) = (rmul!(x.diag, factor); x)
LinearAlgebra.lmul!(factor::Number, x::DeviceDiagonal) = (lmul!(factor, x.diag); x)

for (Unit, Plain) in ((UnitUpperTriangular, UpperTriangular), (UnitLowerTriangular, LowerTriangular))
    @eval begin
        Base.:-(x::$(on_device(Unit))) = $Plain(.-x)
        Base.:+(x::$(on_device(Unit)), s::UniformScaling) = $Plain(dense(x) + s)
        Base.:*(x::$(on_device(Unit)), factor::Number) = $Plain(x .* factor)
        Base.:*(factor::Number, x::$(on_device(Unit))) = $Plain(factor .* x)
    end
    for (To, From) in ((Unit, Unit), (Plain, Unit), (Plain, Plain))
        @eval Base.copyto!(to::$(on_device(To)), from::$(on_device(From))) = to .= from
    end
end

# Triangles and diagonals of dense matrices.

above(x::AbstractMatrix, k::Integer) = lazily((v, height) -> ifelse(height >= k, v, zero(v)), x, heights(x))
below(x::AbstractMatrix, k::Integer) = lazily((v, height) -> ifelse(height <= k, v, zero(v)), x, heights(x))

LinearAlgebra.triu(x::DeviceMatrix, k::Integer=0) = dense(above(x, k))
LinearAlgebra.tril(x::DeviceMatrix, k::Integer=0) = dense(below(x, k))
LinearAlgebra.triu!(x::DeviceMatrix, k::Integer) = x .= above(x, k)
LinearAlgebra.tril!(x::DeviceMatrix, k::Integer) = x .= below(x, k)

is_banded(x::AbstractMatrix, low::Integer, high::Integer) =
    mapreduce(identity, &, lazily((v, height) -> (low <= height <= high) | iszero(v), x, heights(x)); init=true)

for X in (OnDevice, on_device(Symmetric), on_device(Hermitian))
    @eval LinearAlgebra._isbanded_impl(x::$X, low, high) = is_banded(x, low, high)
end

for W in map(on_device, (UpperTriangular, UnitUpperTriangular))
    @eval LinearAlgebra.istril(x::$W, k::Integer=0) = is_banded(x, -size(x, 1), k)
end

for W in map(on_device, (LowerTriangular, UnitLowerTriangular))
    @eval LinearAlgebra.istriu(x::$W, k::Integer=0) = is_banded(x, k, size(x, 2))
end

LinearAlgebra.issymmetric(x::DeviceMatrix) = are_alike(==, x, transpose(x))
LinearAlgebra.ishermitian(x::DeviceMatrix) = are_alike(==, x, x')
LinearAlgebra._hermitianpart!(x::DeviceMatrix) = (LinearAlgebra.checksquare(x); x .= (x .+ x') ./ 2)
LinearAlgebra.tr(x::TenonMatrix) = (LinearAlgebra.checksquare(x); sum(view(x, diagind(x))))
LinearAlgebra.diag(x::TenonMatrix, k::Integer=0) = x[diagind(x, k)]

function LinearAlgebra.copytrito!(to::DeviceMatrix, from::DeviceMatrix, uplo::AbstractChar)
    LinearAlgebra.BLAS.chkuplo(uplo)
    m, n = size(from)
    box = uplo == 'U' ? (1:min(m, n), 1:n) : (1:m, 1:min(m, n))
    checkbounds(Bool, to, box...) || throw(DimensionMismatch("cannot copy a triangle of $(size(from)) to $(size(to))"))
    part, side = view(to, box...), uplo == 'U' ? 1 : -1
    part .= ifelse.(side .* heights(part) .>= 0, view(from, box...), part)
    return to
end

function LinearAlgebra.copytri!(x::DeviceMatrix, uplo::AbstractChar, conjugates::Bool=false, has_diagonal::Bool=false)
    LinearAlgebra.checksquare(x)
    LinearAlgebra.BLAS.chkuplo(uplo)
    side = uplo == 'U' ? 1 : -1
    return x .= ifelse.(side .* heights(x) .>= has_diagonal, x, conjugates ? x' : transpose(x))
end

function LinearAlgebra._diagm(dims, first::Pair{<:Integer,<:DeviceVector}, rest::Pair{<:Integer,<:DeviceVector}...)
    type = promote_type((eltype(v) for (_, v) in (first, rest...))...)
    x = fill!(similar(first.second, type, LinearAlgebra.diagm_size(dims, first, rest...)), zero(type))
    for (k, v) in (first, rest...)
        view(x, diagind(x, k)[eachindex(v)]) .+= v
    end
    return x
end

# Multiples of the identity.

scaled_identity(x::AbstractMatrix, s::Number) = lazily((v, height) -> ifelse(height == 0, v, zero(v)), s, heights(x))

function plus_identity(x, s::Number)
    allequal(size(x)) || throw(DimensionMismatch("cannot add I to a matrix of size $(size(x))"))
    return lazily((v, λ, i, j) -> ifelse(i == j, v + λ, oftype(v + λ, v)), x, s, coordinates(x, 1), coordinates(x, 2))
end

Base.copyto!(x::DeviceMatrix, s::UniformScaling) = x .= scaled_identity(x, s.λ)
Base.:+(x::DeviceMatrix, s::UniformScaling) = dense(plus_identity(x, s.λ))
Base.:-(s::UniformScaling, x::DeviceMatrix) = dense(plus_identity(lazily(-, x), s.λ))
Base.:(==)(x::DeviceMatrix, s::UniformScaling) = allequal(size(x)) && are_alike(==, x, dense(scaled_identity(x, s.λ)))
Base.isone(x::DeviceMatrix) = x == I
Base._one(unit::T, x::DeviceMatrix) where {T} = (LinearAlgebra.checksquare(x); copyto!(similar(x, T), unit * I))

function Base.isapprox(x::DeviceMatrix, s::UniformScaling; options...)
    LinearAlgebra.checksquare(x)
    return isapprox(x, dense(scaled_identity(x, oftype(one(eltype(x)) * s.λ, s.λ))); options...)
end

rewrapped(x::Structured, data::TenonMatrix, ::Number) = Base.typename(typeof(x)).wrapper(data)
rewrapped(x::Symmetric, data::TenonMatrix, ::Number) = Symmetric(data, Symbol(x.uplo))
rewrapped(x::Hermitian, data::TenonMatrix, s::Number) = s isa Real ? Hermitian(data, Symbol(x.uplo)) : data

for W in map(on_device, (UpperTriangular, LowerTriangular, Symmetric, Hermitian)), S in (Number, Complex)
    @eval Base.:+(x::$W, s::UniformScaling{<:$S}) = rewrapped(x, dense(plus_identity(x, s.λ)), s.λ)
    @eval Base.:-(s::UniformScaling{<:$S}, x::$W) = -x + s
end

for W in map(on_device, (UnitUpperTriangular, UnitLowerTriangular))
    @eval Base.:-(s::UniformScaling, x::$W) = -x + s
end
