# Fourier transforms. Tenon's op takes the first one to three dimensions, and halves the very first for a real signal.

const Spectrum = Union{ComplexF32,ComplexF64}
const MAX_FFT_RANK = 3

spectrum_type(type::Type) = complex(promote_type(float(real(type)), Float32))

function fft_dims(x::AbstractArray, dims)
    !isempty(dims) && allunique(dims) && all(in(1:ndims(x)), dims) && return Dims(dims)
    throw(ArgumentError("cannot transform the dimensions $dims of an array that has $(ndims(x))"))
end

# `lengths` are the signal's, along `dims`.
function fft_op(x::Value, kind::String, dims::Vector{Int}, lengths::Vector{Int})
    order = [dims; setdiff(eachindex(x.dims), dims)]
    sizes = x.dims[order]
    sizes[1] = kind == "RFFT" ? lengths[1] ÷ 2 + 1 : lengths[1]
    result = op("fft", permuted(x, order); type=kind == "IRFFT" ? real(x.type) : complex(x.type), dims=sizes,
                attributes="fft_type = #stablehlo<fft_type $kind>, fft_length = $(list(lengths))")
    return permuted(result, invperm(order))
end

# `kind` is FFT, IFFT, RFFT or IRFFT, and `signal` is the size of the side that is not halved.
function lazy_transform(x::AbstractArray, kind::String, dims::Dims, signal::Dims)
    is_real, is_inverse = endswith(kind, "RFFT"), startswith(kind, 'I')
    type, halved = spectrum_type(eltype(x)), Base.setindex(signal, signal[dims[1]] ÷ 2 + 1, dims[1])
    kind == "IRFFT" && size(x) != halved &&
        throw(DimensionMismatch("$(signal[dims[1]]) elements have $(halved[dims[1]]) frequencies"))
    kind == "RFFT" && !(eltype(x) <: Real) && throw(ArgumentError("rfft needs a real array, not one of $(eltype(x))"))
    operand = lazily_converted(kind == "RFFT" ? real(type) : type, x)
    return lazily_applied(kind == "RFFT" ? halved : signal, operand) do value
        groups = collect(enumerate(Iterators.partition(is_real ? Int[dims...] : sort!(Int[dims...]), MAX_FFT_RANK)))
        for (i, group) in (is_inverse ? reverse(groups) : groups)
            own_kind = i == 1 ? kind : is_inverse ? "IFFT" : "FFT"
            value = fft_op(value, own_kind, collect(group), Int[signal[d] for d in group])
        end
        value
    end
end

function transform!(x::OnDevice, kind::String, dims)
    eltype(x) <: Spectrum || throw(ArgumentError("an FFT in place needs ComplexF32 or ComplexF64, not $(eltype(x))"))
    return x .= lazy_transform(x, kind, fft_dims(x, dims), size(x))
end

"The discrete Fourier transform along `dims`. The other dimensions are a batch."
fft(x::OnDevice, dims=1:ndims(x)) = dense(lazy_transform(x, "FFT", fft_dims(x, dims), size(x)))

"The inverse of `fft`."
ifft(x::OnDevice, dims=1:ndims(x)) = dense(lazy_transform(x, "IFFT", fft_dims(x, dims), size(x)))

"As `fft`, in place."
fft!(x::OnDevice, dims=1:ndims(x)) = transform!(x, "FFT", dims)

"As `ifft`, in place."
ifft!(x::OnDevice, dims=1:ndims(x)) = transform!(x, "IFFT", dims)

"As `fft` of a real array, but keeps only `n ÷ 2 + 1` frequencies along the first of `dims`."
rfft(x::OnDevice, dims=1:ndims(x)) = dense(lazy_transform(x, "RFFT", fft_dims(x, dims), size(x)))

"The inverse of `rfft`, for a signal that has `n` elements along the first of `dims`."
function irfft(x::OnDevice, n::Integer, dims=1:ndims(x))
    dims = fft_dims(x, dims)
    return dense(lazy_transform(x, "IRFFT", dims, Base.setindex(size(x), Int(n), dims[1])))
end
