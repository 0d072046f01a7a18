# Products of matrices, and the rest of a BLAS. A product is a layout like any other, so its operands may be views or
# structured matrices, and the scaling that follows it is its epilogue.

"`a` times `b`, computed in the real type `part`. Their third dimension, if they have one, is a batch."
struct Product <: Layout
    dims::Dims
    part::DataType
    a::Layout
    b::Layout
end

const Plain = Union{Bool,Base.BitInteger64,Base.IEEEFloat}
is_plain(::Type{T}) where {T} = T <: Union{Plain,Complex{<:Plain}}

# As in Base, sums are formed in the destination's type if that is a wider one of the same kind.
function product_part(::Type{C}, ::Type{A}, ::Type{B}) where {C,A,B}
    part = real(typeof(LinearAlgebra.matprod(one(A), one(B))))
    return is_plain(C) && (real(C) <: Integer) == (part <: Integer) ? promote_type(part, real(C)) : part
end

@nospecialize

function elements(t::Tracer, x::Product)
    function parts(factor::Layout)
        dims = Int[get(factor.dims, 1, 1), get(factor.dims, 2, 1), x.dims[3:end]...]
        return [expanded(cast(leaf, x.part), dims) for leaf in leaves(t, concrete(t, elements(t, factor)))]
    end
    terms = [reshaped(matmul(a, b), dims_of(x)) for a in parts(x.a), b in parts(x.b)]
    length(terms) == 1 && return only(terms)
    length(terms) == 2 && return Record(Complex{x.part}, Any[terms...])
    return Record(Complex{x.part}, Any[op("subtract", terms[1, 1], terms[2, 2]), op("add", terms[1, 2], terms[2, 1])])
end

lazily_reshaped(x::AbstractArray, dims::Dims, order::Dims=()) =
    Lazy(inputs -> Rearranged(eltype(x), dims, layout(inputs, x), order), dims)

function lazy_product(c, a, b)
    a isa Diagonal && return lazily(*, a.diag, b)
    b isa Diagonal && return lazily(*, a, lazily_reshaped(b.diag, (1, length(b.diag))))
    size(b, 1) == 0 && return zero(eltype(c))
    if !(is_plain(eltype(a)) && is_plain(eltype(b)))
        rows = lazily_reshaped(a, (size(a, 1), 1, size(a, 2)))
        terms = lazily(*, rows, lazily_reshaped(b, (1, size(b, 2), size(b, 1)), ndims(b) == 2 ? (2, 1) : ()))
        return Lazy(inputs -> Reduction(size(c), +, layout(inputs, terms), nothing), size(c))
    end
    part = product_part(eltype(c), eltype(a), eltype(b))
    return Lazy(inputs -> Product(size(c), part, layout(inputs, a), layout(inputs, b)), size(c))
end

is_number(x::Number, value::Int) = !(x isa Scalar) && x == value

# c = x alpha + c beta, where a `beta` of 0 does not read `c`.
function update!(c, x, alpha::Number, beta::Number)
    scaled = alpha === true ? x : lazily(*, x, alpha)
    total = is_number(beta, 0) ? scaled : lazily((new, old, factor) -> new + old * factor, scaled, c, beta)
    return assign!(inputs -> layout(inputs, total), c)
end

function multiply!(c, a, b, alpha::Number, beta::Number)
    if (size(a, 2), size(c, 1), size(c, 2)) != (size(b, 1), size(a, 1), size(b, 2))
        throw(DimensionMismatch("cannot multiply the sizes $(size(a)) and $(size(b)) into $(size(c))"))
    end
    if c isa Diagonal && a isa Diagonal && b isa Diagonal
        update!(c.diag, lazily(*, a.diag, b.diag), alpha, beta)
        return c
    end
    return update!(c, is_number(alpha, 0) ? zero(eltype(c)) : lazy_product(c, a, b), alpha, beta)
end

@specialize

for C in (DeviceMatrix, map(on_device, STRUCTURES)...)
    @eval LinearAlgebra.mul!(c::$C, a::AbstractVecOrMat, b::AbstractVecOrMat, alpha::Number, beta::Number) =
        multiply!(c, a, b, alpha, beta)
end

LinearAlgebra.mul!(c::DeviceVector, a::AbstractVecOrMat, b::AbstractVector, alpha::Number, beta::Number) =
    multiply!(c, a, b, alpha, beta)

function scale!(c::AbstractArray, x::AbstractArray, scaled, alpha::Number, beta::Number)
    length(c) == length(x) || throw(DimensionMismatch("the lengths $(length(c)) and $(length(x)) differ"))
    return update!(c, scaled(lazily_reshaped(x, size(c))), alpha, beta)
end

LinearAlgebra.mul!(c::OnDevice, s::Number, x::AbstractArray, alpha::Number, beta::Number) =
    scale!(c, x, v -> lazily(*, s, v), alpha, beta)
LinearAlgebra.mul!(c::OnDevice, x::AbstractArray, s::Number, alpha::Number, beta::Number) =
    scale!(c, x, v -> lazily(*, v, s), alpha, beta)
LinearAlgebra.mul!(c::DeviceMatrix, s::Number, j::UniformScaling, alpha::Number, beta::Number) =
    (LinearAlgebra.checksquare(c); update!(c, scaled_identity(c, s * j.λ), alpha, beta))

for A in (Diagonal, Triangular)
    @eval LinearAlgebra.lmul!(a::$A, b::Union{DeviceVector,DeviceMatrix}) = multiply!(b, a, b, true, false)
    @eval LinearAlgebra.rmul!(a::DeviceMatrix, b::$A) = multiply!(a, a, b, true, false)
end

# Vectors.

function sum_of_pairs(f, x::AbstractArray, y::AbstractArray)
    length(x) == length(y) || throw(DimensionMismatch("the lengths $(length(x)) and $(length(y)) differ"))
    x, y = together(x, y)
    init = zero(f(zero(eltype(x)), zero(eltype(y))))
    return mapreduce(identity, +, lazily(f, x, lazily_reshaped(y, size(x))); init)
end

for (X, Y) in PAIRINGS
    @eval LinearAlgebra.dot(x::$X, y::$Y) = sum_of_pairs(dot, x, y)
end

for A in (DeviceMatrix, SELF_ADJOINT..., map(on_device, STRUCTURES)...)
    @eval LinearAlgebra.dot(x::DeviceVector, a::$A, y::DeviceVector) = dot(x, a * y)
end

LinearAlgebra._dot_nonrecursive(x::OnDevice, y::OnDevice) = sum_of_pairs(*, x, y)
LinearAlgebra.rmul!(x::OnDevice, factor::Number) = x .*= factor
LinearAlgebra.lmul!(factor::Number, x::OnDevice) = x .= factor .* x
LinearAlgebra.rdiv!(x::OnDevice, divisor::Number) = x ./= divisor
LinearAlgebra.ldiv!(divisor::Number, x::OnDevice) = x .= divisor .\ x
LinearAlgebra.axpy!(alpha::Number, x::OnDevice, y::OnDevice) = y .+= reshape(x, size(y)) .* alpha
LinearAlgebra.axpby!(alpha::Number, x::OnDevice, beta::Number, y::OnDevice) =
    y .= reshape(x, size(y)) .* alpha .+ y .* beta

function mix!(x::DeviceVector, y::DeviceVector, a::Number, b::Number, second)
    length(x) == length(y) || throw(DimensionMismatch("the lengths $(length(x)) and $(length(y)) differ"))
    first = a .* x .+ b .* y
    y .= second.(x, y)
    return copyto!(x, first), y
end

LinearAlgebra.rotate!(x::DeviceVector, y::DeviceVector, c, s) = mix!(x, y, c, s, (u, v) -> c * v - conj(s) * u)
LinearAlgebra.reflect!(x::DeviceVector, y::DeviceVector, c, s) = mix!(x, y, c, s, (u, v) -> conj(s) * u - c * v)

function LinearAlgebra.cross(x::DeviceVector, y::DeviceVector)
    length(x) == length(y) == 3 || throw(DimensionMismatch("a cross product needs two vectors of length 3"))
    return @views x[[2, 3, 1]] .* y[[3, 1, 2]] .- x[[3, 1, 2]] .* y[[2, 3, 1]]
end

# Kronecker products: the four dimensions of a broadcast, merged in pairs.

kronecker_size(a::AbstractVector, b::AbstractVector) = (length(a) * length(b),)
kronecker_size(a::AbstractVecOrMat, b::AbstractVecOrMat) = (size(a, 1) * size(b, 1), size(a, 2) * size(b, 2))

function lazy_kronecker(a::AbstractVecOrMat, b::AbstractVecOrMat, dims::Dims=kronecker_size(a, b))
    (m, n), (p, q) = (size(a, 1), size(a, 2)), (size(b, 1), size(b, 2))
    blocks = lazily(*, lazily_reshaped(a, (1, m, 1, n)), lazily_reshaped(b, (p, 1, q, 1)))
    type = Base.promote_op(*, eltype(a), eltype(b))
    return Lazy(inputs -> Rearranged(type, dims, layout(inputs, blocks), ()), dims)
end

function kronecker!(c::AbstractVecOrMat, a::AbstractVecOrMat, b::AbstractVecOrMat)
    all(d -> size(c, d) == size(a, d) * size(b, d), 1:2) ||
        throw(DimensionMismatch("cannot write a Kronecker product of size $(kronecker_size(a, b)) to $(size(c))"))
    return c .= lazy_kronecker(a, b, size(c))
end

for (A, B) in ((DeviceVector, DeviceVector), (DeviceVector, DeviceMatrix), (DeviceMatrix, DeviceVector),
               (DeviceMatrix, DeviceMatrix), (DeviceDiagonal, DeviceMatrix), (DeviceMatrix, DeviceDiagonal))
    @eval LinearAlgebra.kron(a::$A, b::$B) = dense(lazy_kronecker(a, b))
    C = A === B === DeviceVector ? DeviceVector : DeviceMatrix
    @eval LinearAlgebra.kron!(c::$C, a::$A, b::$B) = kronecker!(c, a, b)
end

LinearAlgebra.kron!(c::DeviceDiagonal, a::DeviceDiagonal, b::DeviceDiagonal) = (kronecker!(c.diag, a.diag, b.diag); c)
