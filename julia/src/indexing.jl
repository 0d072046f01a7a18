# Indexing. Base converts and checks the indices.

const SCALARS_ALLOWED = Threads.Atomic{Bool}(false)

"""
    allowscalar(allowed::Bool)
    allowscalar(f)

Lets single elements be read and written: everywhere, or in this task while `f` runs. Each read waits for the device.
"""
allowscalar(allowed::Bool) = (SCALARS_ALLOWED[] = allowed; nothing)
allowscalar(f) = task_local_storage(f, :tenon_allows_scalars, true)

"Lets an expression read and write single elements of arrays on a device."
macro allowscalar(expression)
    # A `try` would hide the expression's assignments in a scope of its own.
    return quote
        before = get(task_local_storage(), :tenon_allows_scalars, false)
        task_local_storage(:tenon_allows_scalars, true)
        $(Expr(:tryfinally, esc(expression), :(task_local_storage(:tenon_allows_scalars, before))))
    end
end

# Another package may have its own way to allow it. An extension adds that here.
const SCALAR_PERMITS = Function[]

const ACCESSORS = (:getindex, :setindex!, :iterate, :indexed_iterate)

# A frame that was inlined knows its file, but not its module. Base's paths are relative.
is_library(path::String) =
    endswith(path, ".jl") && (!isabspath(path) || occursin("/stdlib/", path) || startswith(path, @__DIR__))

# The function that is asking for single elements: the library's that the user called, or else the user's own.
function scalar_culprit()
    culprit = :getindex
    for frame in stacktrace()
        name, is_users = String(frame.func), !is_library(String(frame.file))
        name == "top-level scope" && break
        (name == "macro expansion" || frame.file === :none && frame.line == 0) && continue # a generator has no place
        if (!is_users || culprit in ACCESSORS) && !startswith(name, '#')
            culprit = frame.func
        end
        is_users && break
    end
    return culprit
end

function check_scalar_access(x::TenonArray, i::Int)
    if !(SCALARS_ALLOWED[] || get(task_local_storage(), :tenon_allows_scalars, false) || any(f -> f(), SCALAR_PERMITS))
        name = scalar_culprit()
        reason = name in ACCESSORS ? "" : "`$name` has no method for these arguments on a device, and "
        error("$(reason)scalar indexing of a TenonArray is not allowed, because it is very slow. " *
              "Use broadcasting, copy with Array(x), or write @allowscalar.")
    end
    checkbounds(x, i)
end

function Base.getindex(x::TenonArray{T}, i::Int) where {T}
    check_scalar_access(x, i)
    return element(x, i)::T
end

# A Scalar, within a compiled function.
element(x::AbstractArray, i::Int) = to_host(inputs -> Rearranged(eltype(x), (), view_layout(inputs, x, (i,)), ()))

function Base.setindex!(x::TenonArray{T}, value, i::Int) where {T}
    check_scalar_access(x, i)
    return assign!(inputs -> single(inputs, as_element(T, value)), x, (i,))
end

as_element(::Type{T}, value) where {T} = value isa Scalar ? value : convert(T, value)

function Base._unsafe_getindex(::IndexStyle, x::OnDevice, indices::Union{Real,AbstractArray}...)
    return materialize(inputs -> view_layout(inputs, x, indices))::TenonArray{eltype(x)}
end

# A view of a view indexes the first one's indices.
Base._unsafe_getindex(::IndexStyle, range::AbstractRange, index::TenonArray) = getindex.(Ref(range), index)

function Base._unsafe_setindex!(::IndexStyle, x::OnDevice, values, indices::Union{Real,AbstractArray}...)
    Base.setindex_shape_check(values, Base.index_lengths(indices...)...)
    return copy_into!(x, indices, values, map(length, Base.index_shape(indices...)))
end

function copy_into!(x, indices, values, dims::Dims)
    source = upload(is_on_device(values) ? values : convert(Array{eltype(x)}, values), device(x))
    return assign!(inputs -> Rearranged(eltype(source), dims, layout(inputs, source), ()), x, indices)
end

# Indices that lie on the device.

"The arrays on a device whose elements are `T`, for methods that must be more specific than one for `AbstractArray{T}`."
const Holding{T} = Union{TenonArray{T},SubArray{T,<:Any,<:Shallow},Base.ReshapedArray{T,<:Any,<:Shallow},
                         PermutedDimsArray{T,<:Any,<:Any,<:Any,<:Shallow},Adjoint{T,<:Shallow},Transpose{T,<:Shallow}}

Base.checkindex(::Type{Bool}, axis::AbstractUnitRange, index::Holding{<:Union{Signed,Unsigned}}) =
    holds(all(in(axis), index), BoundsError())
Base.checkindex(::Type{Bool}, axes::Tuple, index::TenonArray{<:CartesianIndex}) =
    holds(all(in(CartesianIndices(axes)), index), BoundsError())

Base.collect(index::Base.LogicalIndex{T,<:OnDevice}) where {T} =
    find(index.mask, length(index), T === Int ? (1:length(index.mask)) : CartesianIndices(index.mask))
Base.findall(mask::TenonArray{Bool}) = find(mask, count(mask), keys(mask))
Base.findall(f::Function, x::TenonArray) = findall(f.(x))
Base.findall(f::Base.Fix2{typeof(in)}, x::TenonArray) = findall(f.(x))
Base.filter(f, x::TenonArray) = x[f.(x)]

"The elements of `source`, which are indices, where `mask` is true."
struct Compacted <: Layout
    dims::Dims{1}
    mask::Layout
    source::Layout
end

find(mask, count, keys) = materialize(inputs -> Compacted((count::Int,), layout(inputs, mask), layout(inputs, keys)))

function elements(t::Tracer, x::Compacted)
    mask, key = reshaped(load(t, x.mask), [prod(x.mask.dims)]), elements(t, x.source)
    room = expanded(lift(t, 0), [length(leaves(t, key)), x.dims[1]])
    x.dims == (0,) && return unpack(type_of(key), room)
    counts = select(mask, scanned(cast(mask, Int), "add", lift(t, 0), 1), lift(t, 0))
    return unpack(type_of(key), scatter(room, op("subtract", counts, lift(t, 1)), pack(t, key, dims_of(x.source))))
end
