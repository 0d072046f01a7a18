# Triangular solves, and LU, Cholesky and QR. They give LinearAlgebra's own types, with the factors on the device.

const DeviceVecOrMat = Union{DeviceVector,DeviceMatrix}

# The position of the first element that passes a test, or 0. In a compiled function it is 0, or the call throws.
function first_fault(test, x::AbstractVector, Fault::Type{<:Exception})
    position = mapreduce((v, i) -> ifelse(test(v), i, typemax(Int)), min, x, eachindex(x); init=typemax(Int))
    return holds(position == typemax(Int), Fault(0)) ? 0 : position
end

function check_nonsingular(diagonal::AbstractVector)
    position = first_fault(iszero, diagonal, SingularException)
    position == 0 || throw(SingularException(position))
end

check_finite(a::AbstractArray) = require(all(isfinite, a), ArgumentError("matrix contains Infs or NaNs"))

diagonal_of(x::DeviceMatrix) = x isa TenonMatrix ? view(x, diagind(x)) : diagonal_of(dense(x))
identity_like(x::AbstractArray, type::Type, dims::Dims{2}) = copyto!(similar(x, type, dims), I)

function check_system(x::AbstractVecOrMat, a::AbstractMatrix, b::AbstractVecOrMat)
    size(a, 1) == size(b, 1) && size(x) == size(b) && return
    throw(DimensionMismatch("cannot solve a system of size $(size(a)) for $(size(b)) into $(size(x))"))
end

# Diagonal and triangular systems.

function solve!(x::DeviceVecOrMat, a::Diagonal, b::AbstractVecOrMat)
    check_system(x, a, b)
    check_nonsingular(a.diag)
    return x .= a.diag .\ b
end

# By rows, the system is xᵀ aᵀ = bᵀ, and the triangles trade places.
function solve!(x::DeviceVecOrMat, a::Triangular, b::AbstractVecOrMat)
    check_system(x, a, b)
    is_unit(a) || check_nonsingular(diagonal_of(a.data))
    type = float(promote_type(eltype(a), eltype(b)))
    attributes = "left_side = false, lower = $(is_upper(a)), unit_diagonal = $(is_unit(a)), " *
                 "transpose_a = #stablehlo<transpose NO_TRANSPOSE>"
    return x .= lazily_applied(size(b), lazily_converted(type, a.data), lazily_converted(type, b)) do matrix, sides
        columns = reshaped(sides, [sides.dims[1], get(sides.dims, 2, 1)])
        reshaped(op("triangular_solve", matrix, columns; dims=columns.dims, attributes), sides.dims)
    end
end

LinearAlgebra._ldiv!(x::DeviceVecOrMat, a::Triangular, b::AbstractVecOrMat) = solve!(x, a, b)
LinearAlgebra.ldiv!(x::DeviceVecOrMat, a::Diagonal, b::AbstractVecOrMat) = solve!(x, a, b)
Base.:\(a::DeviceDiagonal, b::DeviceVector) = solve!(similar(b, Base.promote_op(\, eltype(a), eltype(b))), a, b)
Base.inv(a::DeviceDiagonal) = (check_nonsingular(a.diag); Diagonal(inv.(a.diag)))

for A in (Diagonal, Triangular)
    @eval LinearAlgebra._rdiv!(x::DeviceMatrix, b::AbstractMatrix, a::$A) =
        (solve!(transpose(x), transpose(a), transpose(b)); x)
end

for W in (UpperTriangular, LowerTriangular, UnitUpperTriangular, UnitLowerTriangular)
    @eval begin
        LinearAlgebra.ldiv!(a::$(on_device(W)), b::AbstractVecOrMat) = ldiv!(b, a, b)
        LinearAlgebra.rdiv!(b::AbstractMatrix, a::$(on_device(W))) = LinearAlgebra._rdiv!(b, b, a)
        Base.inv(a::$(on_device(W))) = $W(a \ identity_like(a.data, eltype(a), size(a)))
    end
end

# The logarithm of the size of a product, and its sign.
log_product(x::AbstractVector) = sum(v -> log(abs(v)), x), prod(v -> float(sign(v)), x)

for W in map(on_device, (UpperTriangular, LowerTriangular, Diagonal))
    @eval LinearAlgebra.logabsdet(a::$W) = log_product(a isa Diagonal ? a.diag : diagonal_of(a.data))
end

# LinearAlgebra solves with a factorisation in this array.
for B in (DeviceVector, DeviceMatrix)
    @eval LinearAlgebra._zeros(::Type{T}, b::$B, n::Integer) where {T} =
        fill!(similar(b, T, (max(size(b, 1), n), size(b)[2:end]...)), 0)
end

# LU.

"LAPACK's row swaps, and the order that they leave the rows in, which is what a device can apply at once."
struct Pivots <: AbstractVector{Int}
    swaps::TenonVector{Int}
    order::TenonVector{Int}
end

Base.size(p::Pivots) = size(p.swaps)
Base.parent(p::Pivots) = p.swaps
Base.getindex(p::Pivots, i::Int) = p.swaps[i]
Base.collect(p::Pivots) = collect(p.swaps)
Base.Vector{T}(p::Pivots) where {T} = Vector{T}(p.swaps)
Base.copy(p::Pivots) = Pivots(copy(p.swaps), copy(p.order))
Base.print_array(io::IO, p::Pivots) = Base.print_array(io, p.swaps)
Base.show(io::IO, p::Pivots) = show(io, p.swaps)

const DeviceLU{T} = LU{T,TenonMatrix{T},Pivots}

function lu_factors(a)
    factors, swaps, order = apply(a) do x
        m, n = x.dims
        results = factorised("LuDecomposition", x, Expected[(x.type, x.dims), (Int32, [min(m, n)]), (Int32, [m])])
        [results[1]; [op("add", cast(rows, Int), constant(x.builder, 1)) for rows in results[2:3]]]
    end
    return factors, Pivots(swaps, order)
end

function LinearAlgebra.lu!(a::TenonMatrix, ::RowMaximum=RowMaximum(); check::Bool=true, allowsingular::Bool=false)
    check && check_finite(a)
    factors, pivots = lu_factors(a)
    info = first_fault(iszero, diagonal_of(factors), SingularException)
    check && LinearAlgebra._check_lu_success(info, allowsingular)
    return LU(copyto!(a, factors), pivots, info)
end

function Base.getproperty(f::DeviceLU{T}, name::Symbol) where {T}
    factors = getfield(f, :factors)
    name === :L && return dense(unit_lower(view(factors, :, 1:minimum(size(factors)))))
    name === :P && return T.(getfield(f, :ipiv).order .== (1:size(factors, 1))')
    return @invoke getproperty(f::LU, name::Symbol)
end

unit_lower(x::AbstractMatrix) = lazily((v, height) -> ifelse(height < 0, v, oftype(v, height == 0)), x, heights(x))

LinearAlgebra.ipiv2perm(p::Pivots, ::Integer) = copy(p.order)

# The order is known to be within bounds, which spares a wait for the check.
rows_in_order(b::AbstractVecOrMat, order::TenonVector{Int}) = (order, map(Base.Slice, axes(b)[2:end])...)

function LinearAlgebra._apply_ipiv_rows!(f::DeviceLU, b::AbstractVecOrMat)
    check_system(b, f.factors, b)
    return assign!(inputs -> view_layout(inputs, b, rows_in_order(b, f.ipiv.order)), b)
end

LinearAlgebra._apply_inverse_ipiv_rows!(f::DeviceLU, b::AbstractVecOrMat) =
    copy_into!(b, rows_in_order(b, f.ipiv.order), b, size(b))
LinearAlgebra._apply_inverse_ipiv_cols!(f::DeviceLU, b::AbstractMatrix) =
    (LinearAlgebra._apply_inverse_ipiv_rows!(f, transpose(b)); b)

# The diagonal of U, negated for each swap.
function signed_pivots(factors::TenonMatrix, p::Pivots)
    n = LinearAlgebra.checksquare(factors)
    return ifelse.(p.swaps .== 1:n, diagonal_of(factors), .-diagonal_of(factors))
end

LinearAlgebra.det(f::DeviceLU) = prod(signed_pivots(f.factors, f.ipiv))
LinearAlgebra.logabsdet(f::DeviceLU) = log_product(signed_pivots(f.factors, f.ipiv))

# Cholesky. Tenon gives NaN for all of a matrix that fails, so the first minor that does is found by bisection.

function cholesky_factor(a, is_upper::Bool)
    return dense(lazily_applied(x -> op("cholesky", x; attributes="lower = $is_upper"), size(a), a))
end

function first_indefinite_minor(a::TenonMatrix, is_upper::Bool)
    good, bad = 0, size(a, 1)
    while bad - good > 1
        order = (good + bad) ÷ 2
        minor = lazily(a, coordinates(a, 1), coordinates(a, 2)) do v, i, j
            ifelse(max(i, j) <= order, v, oftype(v, i == j))
        end
        any(isnan, cholesky_factor(minor, is_upper)) ? (bad = order) : (good = order)
    end
    return bad
end

for (W, is_upper) in ((UpperTriangular, true), (LowerTriangular, false))
    @eval function LinearAlgebra._chol!(a::TenonMatrix, ::Type{$W})
        factor = cholesky_factor(a, $is_upper)
        is_definite = holds(!any(isnan, diagonal_of(factor)), PosDefException(0))
        is_definite || return $W(a), first_indefinite_minor(a, $is_upper)
        return $W(copytrito!(a, factor, $(is_upper ? 'U' : 'L'))), 0
    end
end

function LinearAlgebra.cholesky!(a::DeviceDiagonal, ::NoPivot=NoPivot(); check::Bool=true)
    info = first_fault(v -> !(isreal(v) && real(v) > 0), a.diag, PosDefException)
    info == 0 ? (a.diag .= sqrt.(a.diag)) : check && throw(PosDefException(info))
    return Cholesky(a, 'U', info)
end

const DeviceCholesky{T} = Cholesky{T,TenonMatrix{T}}

LinearAlgebra.det(f::DeviceCholesky) = prod(abs2, diagonal_of(f.factors))
LinearAlgebra.logdet(f::DeviceCholesky) = 2 * sum(v -> log(real(v)), diagonal_of(f.factors))

# QR. With the reflectors as the columns of V, Q is I - V T Vᴴ, where T is the inverse of a unit triangle times τ.

function LinearAlgebra.qr!(a::TenonMatrix, ::NoPivot=NoPivot())
    factors, τ = apply(x -> factorised("Qr", x, Expected[(x.type, x.dims), (x.type, [minimum(x.dims)])]), a)
    return QR(copyto!(a, factors), τ)
end

const DeviceQ{T} = LinearAlgebra.QRPackedQ{T,TenonMatrix{T},TenonVector{T}}
const DeviceAdjointQ{T} = LinearAlgebra.AdjointQ{T,DeviceQ{T}}

function reflect_rows!(q::Union{DeviceQ,DeviceAdjointQ}, b::AbstractVecOrMat)
    (; factors, τ) = q isa DeviceQ ? q : q.Q
    is_on_device(b) || return copyto!(b, reflect_rows!(q, upload(b, device(factors))))
    v = dense(unit_lower(view(factors, :, eachindex(τ))))
    overlaps, along = UnitUpperTriangular(τ .* (v' * v)), v' * b
    return mul!(b, v, q isa DeviceQ ? overlaps \ (τ .* along) : conj.(τ) .* (overlaps' \ along), -1, true)
end

for Q in (DeviceQ, DeviceAdjointQ)
    @eval LinearAlgebra.lmul!(q::$Q, b::AbstractVecOrMat) = reflect_rows!(q, b)
    @eval LinearAlgebra.rmul!(a::AbstractVecOrMat, q::$Q) = (reflect_rows!(q', a'); a)
end

"As `Matrix(q)`, the columns that the factored matrix spans."
TenonArray(q::DeviceQ{T}) where {T} = lmul!(q, identity_like(q.factors, T, (size(q, 1), length(q.τ))))

# Whole matrices. LinearAlgebra would first look for a structure, and each look waits for the device.

Base.inv(f::Union{DeviceLU,DeviceCholesky,QR{T,TenonMatrix{T}} where {T}}) =
    (LinearAlgebra.checksquare(f); ldiv!(f, identity_like(f.factors, eltype(f), size(f))))

floating(a::AbstractMatrix) = lazily_converted(float(eltype(a)), a)

function solve(a::AbstractMatrix, b::AbstractVecOrMat)
    is_on_device(b) || throw(ArgumentError("the right side is a $(typeof(b)); make it a TenonArray"))
    return size(a, 1) == size(a, 2) ? lu!(dense(floating(a))) \ b : least_squares(svd(a), b, minimum(size(a)))
end

const Unflipped = Union{TenonMatrix,Viewed{2,Shallow}}

Base.inv(a::Unflipped) = inv(lu!(dense(floating(a))))
LinearAlgebra.det(a::Unflipped) = prod(signed_pivots(lu_factors(floating(a))...))

for A in (DeviceMatrix, on_device(Symmetric), on_device(Hermitian))
    @eval begin
        Base.:\(a::$A, b::AbstractVector) = solve(a, b)
        Base.:\(a::$A, b::AbstractMatrix) = solve(a, b)
        LinearAlgebra.logabsdet(a::$A) = log_product(signed_pivots(lu_factors(floating(a))...))
    end
end

for A in (on_device(Symmetric), on_device(Hermitian))
    @eval begin
        LinearAlgebra._factorize(a::$A; check::Bool=true) = lu!(dense(floating(a)); check)
        Base.:/(b::TenonMatrix, a::$A) = b / dense(a)
        Base.inv(a::$A) = rewrapped(a, inv(dense(a)), 0)
    end
end
