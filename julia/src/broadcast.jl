# Broadcasting and `map`. A whole tree of dotted calls is one layout, and so one program.

struct Style{N} <: AbstractArrayStyle{N} end
Style{M}(::Val{N}) where {M,N} = Style{N}()

Broadcast.BroadcastStyle(::Type{A}) where {A<:OnDevice} = Style{ndims(A)}()

Base.similar(x::Broadcasted{<:Style}, ::Type{T}, axes) where {T} = TenonArray{T}(undef, Base.to_shape(axes))

Base.copy(x::Broadcasted{<:Style}) = materialize(inputs -> layout(inputs, x))
Base.copy(x::Broadcasted{Style{0}}) = to_host(inputs -> layout(inputs, x))

# The destination's style takes part, so `x .= 1:3` comes here too.
function Broadcast.materialize!(::Style, to, x::Broadcasted)
    to isa OnDevice || throw(ArgumentError("cannot broadcast from a device into a $(typeof(to)); use copyto!"))
    x = Broadcast.instantiate(Broadcasted(x.style, x.f, x.args, axes(to)))
    return assign!(inputs -> layout(inputs, x), to)
end

Base.copyto!(to::OnDevice, x::Broadcasted{Nothing}) = assign!(inputs -> layout(inputs, x), to)

# `map` pairs arrays of one shape, or else vectors up to the end of the shortest.
function zipped(f, xs...)
    if !allequal(size, xs)
        all(x -> x isa AbstractVector, xs) || throw(DimensionMismatch("cannot map over the sizes $(map(size, xs))"))
        xs = map(x -> view(x, 1:minimum(length, xs)), xs)
    end
    return Broadcasted(Style{ndims(xs[1])}(), f, xs, axes(xs[1]))
end

Base.map(f, x::OnDevice, rest::AbstractArray...) = materialize(inputs -> layout(inputs, zipped(f, x, rest...)))

function map_into!(f, to, xs...)
    all(x -> size(x) == size(to), xs) && return to .= zipped(f, xs...)
    return copyto!(to, map(f, map(vec, xs)...))
end

Base.map!(f, to::OnDevice, a::AbstractArray) = map_into!(f, to, a)
Base.map!(f, to::OnDevice, a::AbstractArray, b::AbstractArray) = map_into!(f, to, a, b)
Base.map!(f, to::OnDevice, a::AbstractArray, rest::AbstractArray...) = map_into!(f, to, a, rest...)
Base.clamp!(x::OnDevice, low, high) = x .= clamp.(x, low, high)
