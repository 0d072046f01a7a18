# Broadcasting and `map`. A whole tree of dotted calls is one layout, and so one program.

struct Style{N} <: AbstractArrayStyle{N} end
Style{M}(::Val{N}) where {M,N} = Style{N}()

Broadcast.BroadcastStyle(::Type{A}) where {A<:OnDevice} = Style{ndims(A)}()

Base.similar(x::Broadcasted{<:Style}, ::Type{T}, axes) where {T} = TenonArray{T}(undef, Base.to_shape(axes))

Base.copy(x::Broadcasted{<:Style}) = materialize(inputs -> layout(inputs, x))
Base.copy(x::Broadcasted{Style{0}}) = to_host(inputs -> layout(inputs, x))

# The destination's style takes part, so `x .= 1:3` comes here too.
function Broadcast.materialize!(::Style, to, x::Broadcasted)
    is_on_device(to) || throw(ArgumentError("cannot broadcast from a device into a $(typeof(to)); use copyto!"))
    x = Broadcast.instantiate(Broadcasted(x.style, x.f, x.args, axes(to)))
    return assign!(inputs -> layout(inputs, x), to)
end

Base.copyto!(to::OnDevice, x::Broadcasted{Nothing}) = assign!(inputs -> layout(inputs, x), to)

"An array that is only an operand of larger programs. `source` makes its layout from the Inputs that it is given."
struct Lazy{N} <: AbstractArray{Any,N}
    source::Any
    dims::Dims{N}
end

Base.size(x::Lazy) = x.dims
Broadcast.BroadcastStyle(::Type{Lazy{N}}) where {N} = Style{N}()

@nospecialize

layout(inputs::Inputs, x::Lazy) = x.source(inputs)

# `f.(args...)`, not yet computed.
function lazily(f, args...)
    ranges = Broadcast.combine_axes(args...)
    return Broadcasted(Style{length(ranges)}(), f, args, ranges)
end

lazily_converted(type::Type, x) = lazily(Base.Fix1(convert, type), x)

# `f` of whole tensors, which gives one of this size.
lazily_applied(f, dims::Dims, args...) = Lazy(inputs -> Applied(dims, f, layouts(inputs, args)), dims)

# `f` of whole tensors, which gives several.
function apply(f, args...)
    inputs = Inputs()
    return map(as_array, launch(inputs, build_tensors, f, layouts(inputs, args)))
end

@specialize

# 1, 2, 3 and so on along a dimension, for broadcasting.
function coordinates(x, dim::Int)
    dims = ntuple(d -> d == dim ? size(x)[dim] : 1, dim)
    return Lazy(_ -> Rearranged(Int, dims, Span((dims[dim],), 1, 1), ()), dims)
end

# `map` pairs arrays of one shape, or else their elements up to the end of the shortest.
function zipped(f, xs...)
    if !allequal(size, xs)
        any(x -> x isa AbstractVector, xs) || throw(DimensionMismatch("cannot map over the sizes $(map(size, xs))"))
        xs = map(x -> view(x, 1:minimum(length, xs)), xs)
    end
    return Broadcasted(Style{ndims(xs[1])}(), f, xs, axes(xs[1]))
end

Base.map(f, x::OnDevice, rest::AbstractArray...) = materialize(inputs -> layout(inputs, zipped(f, x, rest...)))

function map_into!(f, to, xs...)
    all(x -> size(x) == size(to), xs) && return to .= zipped(f, xs...)
    count = minimum(length, (to, xs...))
    return copyto!(to, map(f, map(x -> view(x, 1:count), xs)...))
end

Base.map!(f, to::OnDevice, a::AbstractArray) = map_into!(f, to, a)
Base.map!(f, to::OnDevice, a::AbstractArray, b::AbstractArray) = map_into!(f, to, a, b)
Base.map!(f, to::OnDevice, a::AbstractArray, rest::AbstractArray...) = map_into!(f, to, a, rest...)
Base.clamp!(x::OnDevice, low, high) = x .= clamp.(x, low, high)
