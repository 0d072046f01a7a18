# Indexing, and the copies that are made of it. Base converts and checks the indices.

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

function check_scalar_access(x, i)
    SCALARS_ALLOWED[] || get(task_local_storage(), :tenon_allows_scalars, false) ||
        error("scalar indexing of a TenonArray is not allowed. It is very slow, and usually means that a function " *
              "has no method for devices. Use broadcasting, copy with Array(x), or write @allowscalar.")
    checkbounds(x, i)
end

function Base.getindex(x::TenonArray{T}, i::Int) where {T}
    check_scalar_access(x, i)
    return to_host(inputs -> view_layout(inputs, x, (i,)))::T
end

function Base.setindex!(x::TenonArray{T}, value, i::Int) where {T}
    check_scalar_access(x, i)
    return assign!(inputs -> single(inputs, convert(T, value)), x, (i,))
end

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
    source = upload(values isa OnDevice ? values : convert(Array{eltype(x)}, values), device(x))
    return assign!(inputs -> Rearranged(eltype(source), dims, layout(inputs, source), ()), x, indices)
end

# Indices that lie on the device.

Base.checkindex(::Type{Bool}, axis::AbstractUnitRange, index::TenonArray{<:Union{Signed,Unsigned}}) =
    all(in(axis), index)
Base.checkindex(::Type{Bool}, axes::Tuple, index::TenonArray{<:CartesianIndex}) = all(in(CartesianIndices(axes)), index)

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

find(mask, count, keys) = materialize(inputs -> Compacted((count,), layout(inputs, mask), layout(inputs, keys)))

function elements(t::Tracer, x::Compacted)
    mask, key = reshaped(load(t, x.mask), [prod(x.mask.dims)]), elements(t, x.source)
    room = expanded(lift(t, 0), [length(leaves(t, key)), x.dims[1]])
    x.dims == (0,) && return unpack(type_of(key), room)
    counts = select(mask, scanned(cast(mask, Int), "add", lift(t, 0), 1), lift(t, 0))
    return unpack(type_of(key), scatter(room, op("subtract", counts, lift(t, 1)), pack(t, key, dims_of(x.source))))
end

# Copies.

function copy_elements!(to, from)
    length(to) >= length(from) || throw(BoundsError(to, LinearIndices(from)))
    to isa OnDevice || return copyto!(to, collect(from))
    length(to) == length(from) && return copy_into!(to, nothing, from, size(to))
    return copy_into!(to, (1:length(from),), from, (length(from),))
end

function copy_elements!(to, to_start::Integer, from, from_start::Integer, count::Integer)
    count >= 0 || throw(ArgumentError("tried to copy $count elements"))
    copy_elements!(view(to, range(to_start; length=count)), from[range(from_start; length=count)])
    return to
end

function copy_elements!(to, to_box::CartesianIndices, from, from_box::CartesianIndices)
    size(to_box) == size(from_box) || throw(ArgumentError("cannot copy a box of $(size(from_box)) to $(size(to_box))"))
    copy_elements!(view(to, to_box.indices...), view(from, from_box.indices...))
    return to
end

const OnHost = Union{Array,BitArray,AbstractRange,Wrapper{<:Any,<:Any,Array}}

for (To, From) in ((OnDevice, OnDevice), (OnDevice, OnHost), (OnHost, OnDevice))
    @eval begin
        Base.copyto!(to::$To, from::$From) = copy_elements!(to, from)
        Base.copyto!(to::$To, i::Integer, from::$From, j::Integer, n::Integer) = copy_elements!(to, i, from, j, n)
        Base.copyto!(to::$To, a::CartesianIndices, from::$From, b::CartesianIndices) = copy_elements!(to, a, from, b)
    end
end

Base.fill!(x::OnDevice, value) = assign!(inputs -> single(inputs, convert(eltype(x), value)), x)

function copy_exactly!(to, from)
    size(to) == size(from) || throw(DimensionMismatch("cannot copy an array of size $(size(from)) to $(size(to))"))
    return copy_into!(to, nothing, from, size(to))
end

Base.permutedims!(to::OnDevice, from::OnDevice, order) = copy_exactly!(to, PermutedDimsArray(dense(from), order))
LinearAlgebra.transpose!(to::TenonMatrix, from::OnDevice) = copy_exactly!(to, transpose(from))
LinearAlgebra.adjoint!(to::TenonMatrix, from::OnDevice) = copy_exactly!(to, from')

function reversed(x, dims)
    dims isa Colon || all(in(1:ndims(x)), dims) || throw(ArgumentError("invalid dimensions $dims in reverse"))
    return view(x, ntuple(d -> dims isa Colon || d in dims ? (size(x, d):-1:1) : (:), ndims(x))...)
end

Base._reverse(x::OnDevice, dims) = dense(reversed(x, dims))
Base.reverse(x::TenonVector; dims=:) = dense(reversed(x, dims))
Base.reverse!(x::TenonVector; dims=:) = copyto!(x, reversed(x, dims))
Base.reverse!(x::TenonArray; dims=:) = copyto!(x, reversed(x, dims))

# Each dimension gets one before it and one after it, along which a broadcast repeats.
function Base.repeat(x::TenonArray; inner=(), outer=())
    sizes = [(get(inner, d, 1), size(x, d), get(outer, d, 1)) for d in 1:max(ndims(x), length(inner), length(outer))]
    result = similar(x, Dims(map(prod, sizes)))
    reshape(result, Dims(Iterators.flatten(sizes))) .= reshape(x, Dims(n for s in sizes for n in (1, s[2], 1)))
    return result
end
