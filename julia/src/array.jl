# The array type: making, converting, reshaping, saving and showing.

"""
    TenonArray{T,N} <: AbstractArray{T,N}

A dense, column-major array on a device. `T` is a primitive type, or an immutable struct or tuple that is made of just
one, such as `ComplexF32` or `CartesianIndex{2}`.
"""
mutable struct TenonArray{T,N} <: AbstractArray{T,N}
    storage::Storage
    dims::Dims{N}
    TenonArray{T,N}(storage::Storage, dims::Dims{N}) where {T,N} = new{T,N}(storage, dims)
end

const TenonVector{T} = TenonArray{T,1}
const TenonMatrix{T} = TenonArray{T,2}

const Viewed{N,P} = Union{SubArray{<:Any,N,<:P},Base.ReshapedArray{<:Any,N,<:P},
                          Base.ReinterpretArray{<:Any,N,<:Any,<:P},PermutedDimsArray{<:Any,N,<:Any,<:Any,<:P}}
const Flipped{P} = Union{Adjoint{<:Any,<:P},Transpose{<:Any,<:P}}
const Wrapper{P} = Union{Viewed{<:Any,P},Flipped{P}}
const Shallow = Union{TenonArray,Wrapper{TenonArray}}

"A `TenonArray`, alone or within one or two views, reshapes, reinterpretations, permutations or transposes."
const OnDevice = Union{TenonArray,Wrapper{Shallow}}
const DeviceVector = Union{TenonVector,Viewed{1,Shallow}}
const DeviceMatrix = Union{TenonMatrix,Viewed{2,Shallow},Flipped{Shallow}}

"LinearAlgebra's matrices that store only a triangle or a diagonal."
const STRUCTURES = (Diagonal, Symmetric, Hermitian, UpperTriangular, LowerTriangular, UnitUpperTriangular,
                    UnitLowerTriangular)

const OnHost = Union{Array,BitArray,AbstractRange,Wrapper{Array}}

# Whether its elements come from a device, under wrappers of any kind.
is_on_device(x::TenonArray) = true
is_on_device(@nospecialize x) = x isa AbstractArray && parent(x) !== x && is_on_device(parent(x))

storage(x::TenonArray) = x.storage
storage(x::AbstractArray) =
    is_on_device(x) ? storage(parent(x)) : throw(ArgumentError("a $(typeof(x)) is on no device; make it a TenonArray"))
device(x::AbstractArray) = storage(x).device

leaf_types(@nospecialize T) = isprimitivetype(T) ? Any[T] : Any[L for F in fieldtypes(T) for L in leaf_types(F)]

# The primitive type that an element is made of, and how many it has.
function element_parts(@nospecialize T)
    types = isbitstype(T) ? leaf_types(T) : []
    !isempty(types) && allequal(types) && is_machine_type(types[1]) && return types[1]::DataType, length(types)
    throw(ArgumentError("a TenonArray cannot hold $T; it needs a primitive type of up to 64 bits, or a struct of one"))
end

function create_array(::Type{T}, dims::Dims{N}, device::Int, data::Ptr=C_NULL) where {T,N}
    all(>=(0), dims) || throw(ArgumentError("invalid dimensions $dims"))
    part, count = element_parts(T)
    create = is_recording() ? record_creation : create_storage
    return TenonArray{T,N}(create(part, foldl(Base.checked_mul, dims; init=count), device, data), dims)
end

upload(a::Array{T}, device::Int) where {T} = GC.@preserve a create_array(T, size(a), device, pointer(a))
function upload(@nospecialize(x::AbstractArray), to::Int)
    is_on_device(x) || return upload(collect(x), to)
    return device(x) == to ? x : clone(dense(x), to)
end

clone(x::TenonArray, device::Int) = typeof(x)(clone(x.storage, device), x.dims)

dense(x::TenonArray) = x
dense(@nospecialize x) = materialize(inputs -> layout(inputs, x))

TenonArray{T,N}(::UndefInitializer, dims::NTuple{N,Integer}) where {T,N} = create_array(T, Dims(dims), device())
TenonArray{T,N}(::UndefInitializer, dims::Vararg{Integer,N}) where {T,N} = TenonArray{T,N}(undef, dims)
TenonArray{T}(::UndefInitializer, dims::NTuple{N,Integer}) where {T,N} = TenonArray{T,N}(undef, dims)
TenonArray{T}(::UndefInitializer, dims::Integer...) where {T} = TenonArray{T}(undef, dims)

function TenonArray{T,N}(a::AbstractArray{<:Any,N}) where {T,N}
    is_on_device(a) && return copy_elements!(TenonArray{T,N}(undef, size(a)), a)
    return upload(convert(Array{T,N}, a), device())
end
TenonArray{T}(a::AbstractArray{<:Any,N}) where {T,N} = TenonArray{T,N}(a)
TenonArray{<:Any,N}(a::AbstractArray{T,N}) where {T,N} = TenonArray{T,N}(a)
TenonArray(a::AbstractArray{T,N}) where {T,N} = TenonArray{T,N}(a)
TenonArray{T,2}(s::UniformScaling, dims::Dims{2}) where {T} = copyto!(TenonArray{T}(undef, dims), s)
TenonArray{T}(s::UniformScaling, dims::Dims{2}) where {T} = TenonArray{T,2}(s, dims)
TenonArray(s::UniformScaling, dims::Dims{2}) = TenonArray{eltype(s)}(s, dims)
(A::Type{<:TenonArray})(s::UniformScaling, m::Integer, n::Integer) = A(s, Dims((m, n)))
TenonVector{T}() where {T} = TenonVector{T}(undef, 0)
Base.convert(::Type{A}, a::AbstractArray) where {A<:TenonArray} = a isa A ? a : A(a)
Base.promote_rule(::Type{TenonArray{S,N}}, ::Type{TenonArray{T,N}}) where {S,T,N} = TenonArray{promote_type(S, T),N}

Base.collect(x::OnDevice) = download!(Array{eltype(x)}(undef, size(x)), dense(x).storage)
Base.Array{T,N}(x::OnDevice) where {T,N} = convert(Array{T,N}, collect(x))
Base.BitArray{N}(x::TenonArray{<:Any,N}) where {N} = BitArray(collect(x))

Base.size(x::TenonArray) = x.dims
Base.IndexStyle(::Type{<:TenonArray}) = IndexLinear()
Base.sizeof(x::TenonArray) = size_bytes(x.storage)
Base.dataids(x::TenonArray) = (objectid(x.storage),)
Base.similar(x::TenonArray, ::Type{T}, dims::Dims) where {T} = create_array(T, dims, device(x))
Base.copy(x::TenonArray) = clone(x, device(x))

function Base.reshape(x::TenonArray{T}, dims::Dims{N}) where {T,N}
    all(>=(0), dims) && foldl(Base.checked_mul, dims; init=1) == length(x) && return TenonArray{T,N}(x.storage, dims)
    throw(DimensionMismatch("cannot reshape an array of size $(size(x)) to $dims"))
end

# Base checks the types and works out the size.
function sharing(x::TenonArray, model::AbstractArray{T,N}) where {T,N}
    element_parts(T)
    return TenonArray{T,N}(x.storage, size(model))
end

Base.reinterpret(::Type{T}, x::TenonArray) where {T} = sharing(x, @invoke reinterpret(T::Type{T}, x::AbstractArray))
Base.reinterpret(::typeof(reshape), ::Type{T}, x::TenonArray) where {T} =
    sharing(x, @invoke reinterpret(reshape, T::Type{T}, x::AbstractArray))

"Frees an array's memory now, and so that of its reshapes and views. Using any of them afterwards is an error."
unsafe_free!(x::TenonArray) = release!(x.storage)

"As `Base.fill`, on the device."
fill(value, dims...) = fill!(TenonArray{typeof(value)}(undef, dims...), value)

for (name, value) in (:zeros => :zero, :ones => :one)
    @eval begin
        @doc "As `Base.$($(QuoteNode(name)))`, on the device. The default type is `Float32`."
        $name(::Type{T}, dims...) where {T} = fill($value(T), dims...)
        $name(dims...) = $name(Float32, dims...)
    end
end

Base.write(io::IO, x::OnDevice) = write(io, collect(x))
Base.read!(io::IO, x::OnDevice) = copyto!(x, read!(io, Array{eltype(x)}(undef, size(x))))

# It is the storage that is saved, so arrays that shared one do so again. The reader may not have the writer's device.
function Serialization.serialize(s::AbstractSerializer, storage::Storage)
    Serialization.serialize_cycle_header(s, storage) && return
    serialize(s, download!(Vector{storage.type}(undef, storage.length), storage))
end

function Serialization.deserialize(s::AbstractSerializer, ::Type{Storage})
    restored = upload(deserialize(s)::Vector, device()).storage
    Serialization.deserialize_cycle(s, restored)
    return restored
end

Base.print_array(io::IO, x::OnDevice) = Base.print_array(io, collect(x))
Base.show(io::IO, x::TenonArray) = show(io, collect(x))
Base._show_nonempty(io::IO, x::OnDevice, prefix::String) = Base._show_nonempty(io, collect(x), prefix)
Base.show_vector(io::IO, x::OnDevice, brackets...) = Base.show_vector(io, collect(x), brackets...)
