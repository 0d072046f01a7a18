# The array type: making, converting, reshaping, saving and showing.

"""
    TenonArray{T,N} <: AbstractArray{T,N}

A dense, column-major array on a device. `T` is a primitive type, or an immutable struct or tuple that is made of just
one, such as `ComplexF32` or `CartesianIndex{2}`.
"""
struct TenonArray{T,N} <: AbstractArray{T,N}
    storage::Storage
    dims::Dims{N}
    TenonArray{T,N}(storage::Storage, dims::Dims{N}) where {T,N} = new{T,N}(storage, dims)
end

const TenonVector{T} = TenonArray{T,1}
const TenonMatrix{T} = TenonArray{T,2}

const Wrapper{T,N,P} = Union{SubArray{T,N,<:P},Base.ReshapedArray{T,N,<:P},PermutedDimsArray{T,N,<:Any,<:Any,<:P},
                             Adjoint{T,<:P},Transpose{T,<:P}}
const Shallow = Union{TenonArray,Wrapper{<:Any,<:Any,TenonArray}}

"A `TenonArray`, alone or within one or two views, reshapes, permutations or transposes."
const OnDevice = Union{TenonArray,Wrapper{<:Any,<:Any,Shallow}}

storage(x::TenonArray) = x.storage
storage(x::AbstractArray) = storage(parent(x))
device(x::OnDevice) = storage(x).device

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
    return TenonArray{T,N}(create_storage(part, foldl(Base.checked_mul, dims; init=count), device, data), dims)
end

upload(a::Array{T}, device::Int) where {T} = GC.@preserve a create_array(T, size(a), device, pointer(a))
upload(a::AbstractArray, device::Int) = upload(collect(a), device)
upload(x::OnDevice, to::Int) = device(x) == to ? x : clone(dense(x), to)
clone(x::TenonArray, device::Int) = typeof(x)(clone(x.storage, device), x.dims)

dense(x::TenonArray) = x
dense(x::AbstractArray) = materialize(inputs -> layout(inputs, x))

TenonArray{T,N}(::UndefInitializer, dims::NTuple{N,Integer}) where {T,N} = create_array(T, Dims(dims), device())
TenonArray{T,N}(::UndefInitializer, dims::Vararg{Integer,N}) where {T,N} = TenonArray{T,N}(undef, dims)
TenonArray{T}(::UndefInitializer, dims::NTuple{N,Integer}) where {T,N} = TenonArray{T,N}(undef, dims)
TenonArray{T}(::UndefInitializer, dims::Integer...) where {T} = TenonArray{T}(undef, dims)

function TenonArray{T,N}(a::AbstractArray{<:Any,N}) where {T,N}
    a isa OnDevice && return copyto!(TenonArray{T,N}(undef, size(a)), a)
    return upload(convert(Array{T,N}, a), device())
end
TenonArray{T}(a::AbstractArray{<:Any,N}) where {T,N} = TenonArray{T,N}(a)
TenonArray{<:Any,N}(a::AbstractArray{T,N}) where {T,N} = TenonArray{T,N}(a)
TenonArray(a::AbstractArray{T,N}) where {T,N} = TenonArray{T,N}(a)
TenonArray{T}(s::UniformScaling, m::Integer, n::Integer) where {T} =
    TenonArray{T}(undef, m, n) .= ifelse.((1:m) .== (1:n)', s.λ, zero(s.λ))
Base.convert(::Type{A}, a::AbstractArray) where {A<:TenonArray} = a isa A ? a : A(a)

Base.collect(x::OnDevice) = download!(Array{eltype(x)}(undef, size(x)), dense(x).storage)
Base.Array{T,N}(x::OnDevice) where {T,N} = convert(Array{T,N}, collect(x))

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
