"""
NNlib's convolutions, pooling, batched products, softmax, gather and scatter, with their gradients. Its attention,
dropout and activations are written in terms of those and of broadcasting.

An array of NNlib's is [space..., channels, batch], and so by rows it is NCHW.
"""
module TenonNNlibExt

Base.Experimental.@compiler_options optimize=0 max_methods=1

using NNlib: NNlib, ConvDims, PoolDims
using Tenon: Tenon, Expected, Inputs, TenonArray, Value, add_op, dense, flipped, lazily,
             lazily_applied, lazily_converted, lazily_reduced, like, list, op, padding, permuted, reshaped, update!

"The geometry of a window along one dimension."
struct Window
    length::Int
    size::Int
    stride::Int
    dilation::Int
    before::Int
    after::Int
end

function windows(dims::ConvDims)
    pads = NNlib.padding(dims)
    return map(Window, NNlib.input_size(dims), NNlib.kernel_size(dims), NNlib.stride(dims), NNlib.dilation(dims),
               pads[1:2:end], pads[2:2:end])
end

reach(w::Window) = (w.size - 1) * w.dilation
travel(w::Window) = (w.length + w.before + w.after - reach(w) - 1) ÷ w.stride * w.stride

steps(ws::Tuple) = [w.stride for w in ws]
dilations(ws::Tuple) = [w.dilation for w in ws]
paddings(ws::Tuple) = [(w.before, w.after) for w in ws]

# What takes the gradient of a window's result back to its input.
backward_paddings(ws::Tuple) = [(reach(w) - w.before, w.length + w.before - travel(w) - 1) for w in ws]

# Convolutions. `labels` name the last two dimensions of the input, the filter and the result.

function convolution(x::Value, filter::Value, labels::NTuple{3,String}; pads::Vector, strides=map(_ -> 1, pads),
                     spreads=map(_ -> 1, pads), dilations::Vector, feature_groups::Int=1, batch_groups::Int=1)
    space = join(0:length(pads)-1, ", ")
    input, kernel, output = ("[$label, $space]" for label in labels)
    return op("convolution", x, filter;
              attributes="dimension_numbers = #stablehlo.conv<$(input)x$kernel->$output>, $(padding(pads)), " *
                         "window_strides = $(list(strides)), lhs_dilation = $(list(spreads)), " *
                         "rhs_dilation = $(list(dilations)), feature_group_count = $feature_groups, " *
                         "batch_group_count = $batch_groups, $(Tenon.FULL_PRECISION)")
end

mirrored(filter::Value) = flipped(filter, 1:length(filter.dims)-2)

# Each of these cross-correlates if `is_flipped`, and otherwise convolves.

function forward(x::Value, filter::Value, ws::Tuple, groups::Int, is_flipped::Bool)
    return convolution(x, is_flipped ? filter : mirrored(filter), ("b, f", "o, i", "b, f"); pads=paddings(ws),
                       strides=steps(ws), dilations=dilations(ws), feature_groups=groups)
end

function input_gradient(dy::Value, filter::Value, ws::Tuple, groups::Int, is_flipped::Bool)
    n, (space..., inputs, outputs) = length(ws), filter.dims
    by_group = permuted(reshaped(filter, [space; inputs; outputs ÷ groups; groups]), [1:n; n + 1; n + 3; n + 2])
    regrouped = reshaped(by_group, [space; inputs * groups; outputs ÷ groups])
    return convolution(dy, is_flipped ? mirrored(regrouped) : regrouped, ("b, f", "i, o", "b, f");
                       pads=backward_paddings(ws), spreads=steps(ws), dilations=dilations(ws), feature_groups=groups)
end

function filter_gradient(x::Value, dy::Value, ws::Tuple, groups::Int, is_flipped::Bool)
    pads = [(w.before, travel(w) + reach(w) + 1 - w.length - w.before) for w in ws]
    gradient = convolution(x, dy, ("f, b", "i, o", "f, b"); pads, strides=dilations(ws), dilations=steps(ws),
                           batch_groups=groups)
    return is_flipped ? gradient : mirrored(gradient)
end

function check_sizes(x::AbstractArray, filter::AbstractArray, y::AbstractArray, dims::ConvDims)
    inputs, outputs, batch = NNlib.channels_in(dims), NNlib.channels_out(dims), size(x)[end]
    found = size(x), size(filter), size(y)
    wanted = (NNlib.input_size(dims)..., inputs, batch),
             (NNlib.kernel_size(dims)..., inputs ÷ NNlib.groupcount(dims), outputs),
             (NNlib.output_size(dims)..., outputs, batch)
    found == wanted || throw(DimensionMismatch("the input, filter and output have the sizes $found, not $wanted"))
end

function convolve!(pass::Function, to::TenonArray, a::AbstractArray, b::AbstractArray, dims::ConvDims;
                   alpha::Number=true, beta::Number=false)
    check_sizes((pass === forward ? (a, b, to) : pass === input_gradient ? (to, b, a) : (a, to, b))..., dims)
    ws, groups, is_flipped = windows(dims), NNlib.groupcount(dims), NNlib.flipkernel(dims)
    type = promote_type(eltype(a), eltype(b))
    type <: Real || throw(ArgumentError("Tenon convolves only real arrays, not those of $type"))
    operands = lazily_converted(type, a), lazily_converted(type, b)
    return update!(to, lazily_applied((p, q) -> pass(p, q, ws, groups, is_flipped), size(to), operands...), alpha, beta)
end

# NNlib has methods for any types, and for three arrays of one of BLAS's.
for N in 3:5, (f, pass) in (:conv! => forward, :∇conv_data! => input_gradient, :∇conv_filter! => filter_gradient)
    @eval begin
        NNlib.$f(to::TenonArray{<:Any,$N}, a::AbstractArray{<:Any,$N}, b::AbstractArray{<:Any,$N}, dims::ConvDims;
                 options...) = convolve!($pass, to, a, b, dims; options...)
        NNlib.$f(to::TenonArray{T,$N}, a::AbstractArray{T,$N}, b::AbstractArray{T,$N}, dims::ConvDims;
                 options...) where {T<:NNlib.G} = convolve!($pass, to, a, b, dims; options...)
    end
end

# Pooling.

# An attribute that leaves the channels and the batch alone.
spatial(name::String, numbers::Vector{Int}) = "$name = $(list([numbers; 1; 1]))"

function window_attributes(ws::Tuple, pads::Vector, stepping::String)
    return "$(spatial("window_dimensions", [w.size for w in ws])), $(spatial(stepping, steps(ws))), " *
           padding([pads; (0, 0); (0, 0)])
end

function pooled(x::Value, combiner::String, ws::Tuple; is_backward::Bool=false)
    geometry = is_backward ? window_attributes(ws, backward_paddings(ws), "base_dilations") :
               window_attributes(ws, paddings(ws), "window_strides")
    operands = [x, like(x, combiner == "add" ? 0 : typemin(x.type))]
    attributes = "$geometry, $(spatial("window_dilations", dilations(ws)))"
    return Tenon.op_with_region("reduce_window", combiner, operands, attributes)
end

# Divides each window's element by how many it covers.
function averaged(x::Value, ws::Tuple, counts_padding::Bool)
    counts_padding && return op("divide", x, like(x, prod(w -> w.size, ws)))
    counts = pooled(Tenon.expanded(like(x, 1), [[w.length for w in ws]; 1; 1]), "add", ws)
    return op("divide", x, op("maximum", counts, like(x, 1)))
end

function maximum_gradient(dy::Value, x::Value, ws::Tuple)
    all(==(1), dilations(ws)) || throw(ArgumentError("Tenon's ∇maxpool takes no dilation"))
    operands = [x, Tenon.cast(dy, x.type), like(x, 0)]
    attributes = window_attributes(ws, paddings(ws), "window_strides")
    keeps_first(pair) = [Tenon.compare(pair[1], "GE", pair[2])]
    return Tenon.with_region(keeps_first, Expected[(x.type, Int[]), (x.type, Int[])]) do choice
        Tenon.with_combiner("add", x.type) do sum
            only(add_op(x.builder, "select_and_scatter", operands, Tenon.expected([x]), attributes, [choice, sum]))
        end
    end
end

checked_windows(x::AbstractArray, y::AbstractArray, dims::PoolDims) =
    (NNlib.check_dims(size(x), size(y), dims); windows(dims))

# As in NNlib, a gradient is added to what `dx` holds.
for N in 3:5
    To, From = TenonArray{<:Any,N}, AbstractArray{<:Any,N}
    @eval begin
        function NNlib.maxpool!(y::$To, x::$From, dims::PoolDims; alpha=true, beta=false)
            ws = checked_windows(x, y, dims)
            return update!(y, lazily_applied(v -> pooled(v, "maximum", ws), size(y), x), alpha, beta)
        end

        function NNlib.meanpool!(y::$To, x::$From, dims::PoolDims; alpha=true, beta=false, count_include_pad=true)
            ws = checked_windows(x, y, dims)
            means = lazily_applied(v -> averaged(pooled(v, "add", ws), ws, count_include_pad), size(y), x)
            return update!(y, means, alpha, beta)
        end

        function NNlib.∇maxpool!(dx::$To, dy::$From, ::$From, x::$From, dims::PoolDims; alpha=true)
            ws = checked_windows(x, dy, dims)
            return update!(dx, lazily_applied((d, v) -> maximum_gradient(d, v, ws), size(dx), dy, x), alpha, true)
        end

        function NNlib.∇meanpool!(dx::$To, dy::$From, ::$From, ::$From, dims::PoolDims; alpha=true,
                                  count_include_pad=true)
            ws = checked_windows(dx, dy, dims)
            spread(d) = pooled(averaged(d, ws, count_include_pad), "add", ws; is_backward=true)
            return update!(dx, lazily_applied(spread, size(dx), dy), alpha, true)
        end
    end
end

# Batched products.

function Tenon.layout(inputs::Inputs, x::NNlib.BatchedAdjOrTrans)
    moved = Tenon.rearranged(inputs, x, (2, 1, 3))
    return x isa NNlib.BatchedAdjoint && !(eltype(x) <: Real) ? Tenon.Mapped(size(x), adjoint, (moved,)) : moved
end

function NNlib.batched_mul!(c::TenonArray{T,3}, a::AbstractArray{<:Any,3}, b::AbstractArray{<:Any,3},
                            alpha::Number=true, beta::Number=false) where {T}
    fits = (size(a, 1), size(a, 2), size(b, 2)) == (size(c, 1), size(b, 1), size(c, 2))
    fits && all(x -> size(x, 3) in (1, size(c, 3)), (a, b)) ||
        throw(DimensionMismatch("cannot multiply the sizes $(size(a)) and $(size(b)) into $(size(c))"))
    return update!(c, Tenon.lazy_product(c, a, b), alpha, beta)
end

# Softmax. NNlib's own reads the maxima on the host, to see whether any is infinite.

const FAST_MAX = Base.FastMath.max_fast

shifted(x::Number, top::Number) = ifelse(x == top == Inf, zero(x), x - top)
lazily_shifted(x::AbstractArray, dims) = lazily(shifted, x, lazily_reduced(FAST_MAX, x, dims))

function normalised(logits, dims)
    weights = lazily(exp, logits)
    return lazily(/, weights, lazily_reduced(+, weights, dims))
end

NNlib._softmax!(y::TenonArray, x::AbstractArray; dims=1) =
    isempty(y) ? y : y .= normalised(lazily_shifted(x, dims), dims)

function NNlib._logsoftmax!(y::TenonArray, x::AbstractArray; dims=1)
    isempty(y) && return y
    logits = lazily_shifted(x, dims)
    return y .= logits .- log.(lazily_reduced(+, lazily(exp, logits), dims))
end

# With the plain softmax, a compiled function that drops the weights gets Tenon's fused attention.
function NNlib.dot_product_attention_scores(q::TenonArray{T,4}, k::TenonArray{T,4}, bias=nothing; fdrop=identity,
                                            mask=nothing) where {T}
    logits = NNlib.batched_mul(permutedims(k, (3, 1, 2, 4)), permutedims(q, (1, 3, 2, 4)) ./ sqrt(T(size(q, 1))))
    logits = NNlib.apply_attn_mask(NNlib.apply_attn_bias(logits, bias), mask)
    return fdrop(dense(normalised(lazily(-, logits, lazily_reduced(FAST_MAX, logits, 1)), 1)))
end

# Gather and scatter. An index names a place among the last dimensions.

function columns_at(x::TenonArray, other::AbstractArray, indices::AbstractArray)
    leading = NNlib.scatter_dims(x, other, indices)
    places, moved = LinearIndices(size(x)[leading+1:end]), dense(Tenon.upload(indices, Tenon.device(x)))
    return reshape(x, prod(size(x)[1:leading]), length(places)), vec((i -> places[CartesianIndex(i)]).(moved))
end

function NNlib.gather!(to::TenonArray, from::TenonArray, indices::AbstractArray)
    columns, places = columns_at(from, to, indices)
    return copyto!(to, @inbounds view(columns, :, places))
end

const COMBINERS = IdDict{Any,String}((+) => "add", (-) => "add", (*) => "multiply", max => "maximum", min => "minimum")
const Combiner = Union{map(typeof, collect(keys(COMBINERS)))...}

function NNlib.scatter!(f::Combiner, to::TenonArray, from::AbstractArray, indices::AbstractArray)
    columns, places = columns_at(to, from, indices)
    combiner, updates = COMBINERS[f], lazily_converted(eltype(to), f === (-) ? lazily(-, from) : from)
    columns .= lazily_applied(size(columns), columns, lazily(-, places, 1), updates) do x, positions, new
        Tenon.scatter(x, positions, new, combiner)
    end
    return to
end

end
