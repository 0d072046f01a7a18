# Copies, concatenation, and vectors that change their length.

function copy_elements!(to, from)
    length(to) >= length(from) || throw(BoundsError(to, LinearIndices(from)))
    is_on_device(to) || return copyto!(to, collect(from))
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

for (To, From) in ((OnDevice, OnDevice), (OnDevice, OnHost), (OnHost, OnDevice))
    @eval begin
        Base.copyto!(to::$To, from::$From) = copy_elements!(to, from)
        Base.copyto!(to::$To, i::Integer, from::$From, j::Integer, n::Integer) = copy_elements!(to, i, from, j, n)
        Base.copyto!(to::$To, a::CartesianIndices, from::$From, b::CartesianIndices) = copy_elements!(to, a, from, b)
    end
end

Base.copyto!(to::TenonVector, a::UnitRange{Int}, from::Union{TenonVector,Vector}, b::UnitRange{Int}) =
    copy_elements!(to, CartesianIndices((a,)), from, CartesianIndices((b,)))

Base.fill!(x::OnDevice, value) = assign!(inputs -> single(inputs, as_element(eltype(x), value)), x)

function copy_exactly!(to, from)
    all(d -> size(to, d) == size(from, d), 1:max(ndims(to), ndims(from))) ||
        throw(DimensionMismatch("cannot copy an array of size $(size(from)) to $(size(to))"))
    return copy_into!(to, nothing, from, size(to))
end

Base.permutedims!(to::OnDevice, from::OnDevice, order) = copy_exactly!(to, PermutedDimsArray(dense(from), order))
for (To, From) in ((TenonMatrix, OnDevice), (TenonVector, DeviceMatrix))
    @eval LinearAlgebra.transpose!(to::$To, from::$From) = copy_exactly!(to, transpose(from))
    @eval LinearAlgebra.adjoint!(to::$To, from::$From) = copy_exactly!(to, from')
end

function reversed(x, dims)
    dims isa Colon || all(in(1:ndims(x)), dims) || throw(ArgumentError("invalid dimensions $dims in reverse"))
    return view(x, ntuple(d -> dims isa Colon || d in dims ? (size(x, d):-1:1) : (:), ndims(x))...)
end

Base._reverse(x::OnDevice, dims) = dense(reversed(x, dims))
Base.reverse(x::TenonVector; dims=:) = dense(reversed(x, dims))
Base.reverse!(x::TenonVector; dims=:) = copyto!(x, reversed(x, dims))
Base.reverse!(x::TenonArray; dims=:) = copyto!(x, reversed(x, dims))

Base.reverse!(x::TenonVector, first::Integer, last::Integer=length(x)) = (x[first:last] = view(x, last:-1:first); x)
Base.reverse(x::TenonVector, first::Integer, last::Integer=length(x)) = reverse!(copy(x), first, last)
Base.rotl90(x::DeviceMatrix) = reverse(permutedims(x); dims=1)
Base.rotr90(x::DeviceMatrix) = reverse(permutedims(x); dims=2)
Base.rot180(x::DeviceMatrix) = reverse(x)
Base.circshift!(x::DeviceVector, shift::Integer) = copyto!(x, circshift(x, shift))

function Base._replace!(new::Base.Callable, to::TenonArray, x::AbstractArray, count::Int)
    count >= length(x) || throw(ArgumentError("`replace` takes no `count` on a device"))
    return to .= new.(x)
end

# Each dimension gets one before it and one after it, along which a broadcast repeats.
function Base.repeat(x::OnDevice; inner=(), outer=())
    sizes = [(get(inner, d, 1), size(x, d), get(outer, d, 1)) for d in 1:max(ndims(x), length(inner), length(outer))]
    result = similar(x, Dims(map(prod, sizes)))
    reshape(result, Dims(Iterators.flatten(sizes))) .= reshape(dense(x), Dims(n for s in sizes for n in (1, s[2], 1)))
    return result
end

# Blocks. Base has checked their sizes, and lists them along `first`, then along `second`, and then along the rest.
function Base.hvncat_fill!(to::TenonArray{T,N}, ::Vector{Int}, ::Vector{Int}, first::Int, second::Int,
                           blocks::Tuple) where {T,N}
    corner = Base.zeros(Int, N)
    for block in blocks
        box = ntuple(d -> corner[d] .+ (1:Base.cat_size(block, d)), N)
        block isa AbstractArray ? to[box...] = block : fill!(view(to, box...), block)
        for d in (first, second, 3:N...)
            corner[d] = last(box[d]) < size(to, d) ? last(box[d]) : 0
            corner[d] > 0 && break
        end
    end
end

# Base makes the result like its first block, so that one is moved if the second is on a device.
const HostBlock = Union{Number,Array,AbstractRange}
beside(block::HostBlock, x::OnDevice) = upload(block isa Number ? [block] : block, device(x))

Base._cat_t(dims, ::Type{T}, a::HostBlock, b::OnDevice, rest...) where {T} =
    Base._cat_t(dims, T, beside(a, b), b, rest...)
Base.typed_hvncat(T::Type, shape::Tuple, is_by_rows::Bool, a::HostBlock, b::OnDevice, rest...) =
    Base.typed_hvncat(T, shape, is_by_rows, beside(a, b), b, rest...)

# A vector that changes its length gets new memory, which its earlier reshapes do not share.

function replace_contents!(x::TenonVector{T}, new::TenonVector{T}) where {T}
    x.storage, x.dims = new.storage, new.dims
    return x
end

function Base.resize!(x::TenonVector, n::Integer)
    n == length(x) && return x
    return replace_contents!(x, copyto!(similar(x, n), view(x, 1:min(n, length(x)))))
end

as_vector(x::TenonVector{T}, items) where {T} =
    items isa OnDevice ? vec(convert(TenonArray{T}, items)) : upload(vec(collect(T, items)), device(x))

Base.append!(x::TenonVector, items) = replace_contents!(x, vcat(x, as_vector(x, items)))
Base.prepend!(x::TenonVector, items) = replace_contents!(x, vcat(as_vector(x, items), x))
Base.push!(x::TenonVector, item) = append!(x, (item,))
Base.pushfirst!(x::TenonVector, item) = prepend!(x, (item,))
Base.empty!(x::TenonVector) = resize!(x, 0)
Base.keepat!(x::TenonVector, kept::AbstractVector) = replace_contents!(x, x[kept])
Base.deleteat!(x::TenonVector, gone) = keepat!(x, deleteat!(collect(eachindex(x)), gone))
Base.insert!(x::TenonVector, i::Integer, item) = replace_contents!(x, [x[1:i-1]; as_vector(x, (item,)); x[i:end]])
Base.filter!(f, x::TenonVector) = replace_contents!(x, filter(f, x))
