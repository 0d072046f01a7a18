# The ready-made ops of ops.h, which work on strided tensors in place: products, norms, FFTs and random numbers.

const MAX_RANK = 8
const CONJUGATED = Cint(1)

"Elements of a buffer. Strides and the offset count elements."
struct Strided
    storage::Storage
    type::DataType
    offset::Int
    dims::Vector{Int}
    strides::Vector{Int}
    flags::Cint
end

reordered(x::Strided, order, flags=x.flags) =
    Strided(x.storage, x.type, x.offset, x.dims[order], x.strides[order], flags)

# Nothing, for an array that strides cannot describe.
strided(x::AbstractArray) = nothing
strided(x::TenonArray) = Strided(x.storage, eltype(x), 0, [size(x)...], [Base.size_to_strides(1, size(x)...)...], 0)

as_matrix(x::Strided) = Strided(x.storage, x.type, x.offset, [x.dims; 1][1:2], [x.strides; 0][1:2], x.flags)

function strided(x::Union{Adjoint,Transpose})
    p = @something strided(parent(x)) return nothing
    return reordered(as_matrix(p), [2, 1], x isa Adjoint && p.type <: Complex ? p.flags ⊻ CONJUGATED : p.flags)
end

function strided(x::SubArray{<:Any,<:Any,<:Any,<:Tuple{Vararg{Union{Int,OrdinalRange{Int,Int}}}}})
    p = @something strided(parent(x)) return nothing
    offset = p.offset + sum((first.(x.indices) .- 1) .* p.strides; init=0)
    strides = Int[step(index) * stride for (index, stride) in zip(x.indices, p.strides) if index isa AbstractRange]
    return Strided(p.storage, p.type, offset, [size(x)...], strides, p.flags)
end

readable(x) = @something strided(x) strided(dense(x))

struct Tensor
    size::Csize_t
    data::Handle
    residence::Cint
    dtype::Cint
    flags::Cint
    rank::Cint
    offset::Int64
    shape::NTuple{MAX_RANK,Int64}
    strides::NTuple{MAX_RANK,Int64}
end

function Tensor(x::Strided)
    haskey(DTYPES, x.type) || throw(ArgumentError("this operation does not take arrays of $(x.type)"))
    length(x.dims) <= MAX_RANK || throw(ArgumentError("this operation takes at most $MAX_RANK dimensions"))
    padded(numbers) = ntuple(i -> get(numbers, i, 0), MAX_RANK)
    return Tensor(sizeof(Tensor), Base.unsafe_convert(Handle, x.storage), 0, DTYPES[x.type], x.flags, length(x.dims),
                  x.offset, padded(x.dims), padded(x.strides))
end

# Calls `f` with a stream and a pointer to each tensor.
function with_tensors(f, xs::Strided...)
    tensors = [Tensor(x) for x in xs]
    GC.@preserve xs tensors in_turn() do
        f(Stream(xs[1].storage.device), ntuple(i -> pointer(tensors, i), length(xs))...)
    end
end

# Products.

struct Factor
    value::ComplexF64
    tensor::Ptr{Tensor}
end

struct MatmulArgs
    size::Csize_t
    operands::NTuple{3,Ptr{Tensor}}
    alpha::Factor
    beta::Factor
    optional::NTuple{5,Ptr{Tensor}}
    activation::Cint
    allows_tf32::Cint
end

# Whether the library's arithmetic with this factor is what Julia would do for elements of this type.
suits(type, factor) =
    type <: Integer ? factor isa Integer && -2^31 <= factor < 2^31 : type <: Complex || factor isa Real

function multiply!(c, a, b, alpha::Number, beta::Number)
    if (size(a, 2), size(c, 1), size(c, 2)) != (size(b, 1), size(a, 1), size(b, 2)) || maximum(ndims, (a, b, c)) > 2
        throw(DimensionMismatch("cannot multiply the sizes $(size(a)) and $(size(b)) into $(size(c))"))
    end
    type, output = Base.promote_op(LinearAlgebra.matprod, eltype(a), eltype(b)), strided(c)
    is_direct = !isnothing(output) && eltype(c) === type && suits(type, alpha) && suits(type, beta)
    if !is_direct || storage(c) in (storage(a), storage(b))
        product = multiply!(similar(c, type, size(c)), a, b, true, false)
        return iszero(beta) ? c .= product .* alpha : c .= product .* alpha .+ c .* beta
    end
    # Row-major memory is the library's best case, and (a b)ᵀ = bᵀ aᵀ has it.
    transposes = [reordered(as_matrix(x), [2, 1]) for x in (readable(b), readable(a), output)]
    with_tensors(transposes...) do stream, operands...
        args = MatmulArgs(sizeof(MatmulArgs), operands, Factor(alpha, C_NULL), Factor(beta, C_NULL),
                          ntuple(_ -> C_NULL, 5), 0, 0)
        @checked tn_matmul(stream::Ref{Stream}, args::Ref{MatmulArgs}, err)
    end
    return c
end

LinearAlgebra._mul!(c::OnDevice, a::OnDevice, b::OnDevice, alpha::Number, beta::Number) =
    multiply!(c, a, b, alpha, beta)

function sum_of_pairs(f, x, y)
    length(x) == length(y) || throw(DimensionMismatch("the lengths $(length(x)) and $(length(y)) differ"))
    return mapreduce(f, +, vec(x), vec(y); init=zero(f(zero(eltype(x)), zero(eltype(y)))))
end

LinearAlgebra.dot(x::OnDevice, y::OnDevice) = sum_of_pairs(dot, x, y)
LinearAlgebra._dot_nonrecursive(x::OnDevice, y::OnDevice) = sum_of_pairs(*, x, y)
LinearAlgebra.tr(x::TenonMatrix) = (LinearAlgebra.checksquare(x); sum(view(x, diagind(x))))
LinearAlgebra.rmul!(x::OnDevice, factor::Number) = x .*= factor
LinearAlgebra.lmul!(factor::Number, x::OnDevice) = x .= factor .* x
LinearAlgebra.axpy!(alpha::Number, x::OnDevice, y::OnDevice) = y .+= reshape(x, size(y)) .* alpha
LinearAlgebra.axpby!(alpha::Number, x::OnDevice, beta::Number, y::OnDevice) =
    y .= reshape(x, size(y)) .* alpha .+ y .* beta

function LinearAlgebra.norm(x::OnDevice, p::Real=2)
    type = float(real(eltype(x)))
    isempty(x) && return zero(type)
    p == 2 && return euclidean_norm(vec(dense(converted(float(eltype(x)), x))))
    p == 1 && return sum(norm, x)
    p == 0 && return type(count(!iszero, x))
    scale = p > 0 ? maximum(norm, x) : minimum(norm, x)
    (isinf(p) || iszero(scale) || !isfinite(scale)) && return scale
    power = type(p)
    return scale * sum(value -> (norm(value) / scale)^power, x)^inv(power)
end

LinearAlgebra.normalize(x::OnDevice, p::Real=2) = x ./ norm(x, p)

function euclidean_norm(x::TenonVector{T}) where {T}
    result = similar(x, real(T), ())
    with_tensors(strided(x), strided(result)) do stream, input, output
        @checked tn_measure(stream::Ref{Stream}, 1::Cint, input::Ptr{Tensor}, output::Ptr{Tensor}, err)
    end
    return only(collect(result))
end

# FFTs.

const Spectrum = Union{ComplexF32,ComplexF64}
const MAX_FFT_RANK = 3

spectrum_type(x) = complex(promote_type(float(real(eltype(x))), Float32))
converted(type, x) = eltype(x) === type ? x : map(type, x)

function fft_dims(x, dims)
    !isempty(dims) && allunique(dims) && all(in(1:ndims(x)), dims) && return Int[dims...]
    throw(ArgumentError("cannot transform the dimensions $dims of an array that has $(ndims(x))"))
end

# The library transforms its last dimensions, and halves the very last for a real signal. That is the first of `dims`.
function transform!(to, from, dims::Vector{Int}, is_inverse::Bool)
    order = reverse([dims; setdiff(1:ndims(to), dims)])
    with_tensors(reordered(readable(from), order), reordered(strided(to), order)) do stream, input, output
        @checked tn_fft(stream::Ref{Stream}, length(dims)::Cint, is_inverse::Cint, input::Ptr{Tensor},
                        output::Ptr{Tensor}, err)
    end
    return to
end

function transform_in_place!(x, dims::Vector{Int}, is_inverse::Bool)
    eltype(x) <: Spectrum || throw(ArgumentError("an FFT in place needs ComplexF32 or ComplexF64, not $(eltype(x))"))
    isnothing(strided(x)) && return copyto!(x, transform_in_place!(dense(x), dims, is_inverse))
    foreach(group -> transform!(x, x, collect(group), is_inverse), Iterators.partition(sort(dims), MAX_FFT_RANK))
    return x
end

split_dims(dims) = dims[1:min(end, MAX_FFT_RANK)], dims[MAX_FFT_RANK+1:end]

function transform(x, dims::Vector{Int}, is_inverse::Bool)
    type, (first, rest) = spectrum_type(x), split_dims(sort(dims))
    result = transform!(similar(x, type, size(x)), converted(type, x), first, is_inverse)
    return transform_in_place!(result, rest, is_inverse)
end

"The discrete Fourier transform along `dims`. The other dimensions are a batch."
fft(x::OnDevice, dims=1:ndims(x)) = transform(x, fft_dims(x, dims), false)

"The inverse of `fft`."
ifft(x::OnDevice, dims=1:ndims(x)) = transform(x, fft_dims(x, dims), true)

"As `fft`, in place."
fft!(x::OnDevice, dims=1:ndims(x)) = transform_in_place!(x, fft_dims(x, dims), false)

"As `ifft`, in place."
ifft!(x::OnDevice, dims=1:ndims(x)) = transform_in_place!(x, fft_dims(x, dims), true)

"As `fft` of a real array, but keeps only `n ÷ 2 + 1` frequencies along the first of `dims`."
function rfft(x::OnDevice, dims=1:ndims(x))
    eltype(x) <: Real || throw(ArgumentError("rfft needs a real array, not one of $(eltype(x))"))
    type, (first, rest) = spectrum_type(x), split_dims(fft_dims(x, dims))
    result = similar(x, type, Base.setindex(size(x), size(x, first[1]) ÷ 2 + 1, first[1]))
    return transform_in_place!(transform!(result, converted(real(type), x), first, false), rest, false)
end

"The inverse of `rfft`, for a signal that has `n` elements along the first of `dims`."
function irfft(x::OnDevice, n::Integer, dims=1:ndims(x))
    type, (first, rest) = spectrum_type(x), split_dims(fft_dims(x, dims))
    size(x, first[1]) == n ÷ 2 + 1 || throw(DimensionMismatch("$n elements have $(n ÷ 2 + 1) frequencies"))
    spectrum = isempty(rest) ? converted(type, x) : ifft(x, rest)
    return transform!(similar(x, real(type), Base.setindex(size(x), Int(n), first[1])), spectrum, first, true)
end

# Random numbers. Each call takes the next of the seed's streams.

mutable struct Generator
    seed::UInt64
    sequence::UInt64
end

const generator = OncePerProcess{Generator}(() -> Generator(Base.rand(Random.RandomDevice(), UInt64), 0))

"Makes the random numbers that follow repeatable."
function seed!(seed::Integer)
    state = generator()
    in_turn(() -> (state.seed, state.sequence) = (seed % UInt64, 0))
    return nothing
end

function draw!(x, distribution::Integer)
    x isa TenonArray || return copyto!(x, draw!(similar(x, size(x)), distribution))
    state = generator()
    with_tensors(strided(vec(x))) do stream, output
        @checked tn_random(stream::Ref{Stream}, distribution::Cint, state.seed::UInt64, state.sequence::UInt64,
                           output::Ptr{Tensor}, err)
        state.sequence += 1
    end
    return x
end

Random.rand!(x::OnDevice) = draw!(x, 0)
Random.randn!(x::OnDevice) = draw!(x, 1)

for name in (:rand, :randn)
    @eval begin
        @doc "As `Base.$($(QuoteNode(name)))`, on the device. The default type is `Float32`."
        $name(::Type{T}, dims...) where {T} = Random.$(Symbol(name, :!))(TenonArray{T}(undef, dims...))
        $name(dims...) = $name(Float32, dims...)
    end
end
