# libtenon: finding it, calling it, and the one client that a process opens.

libtenon::String = "libtenon"

function __init__()
    built = normpath(@__DIR__, "..", "..", "build", "libtenon.so")
    global libtenon = get(ENV, "JULIA_TENON_LIBRARY", isfile(built) ? built : "libtenon")
end

"A failure that the C library reported. `status` is a `tn_status`."
struct TenonError <: Exception
    status::Cint
    message::String
end

Base.showerror(io::IO, e::TenonError) = print(io, "TenonError: ", e.message)

const ErrorRecord = NTuple{1024,UInt8} # tn_error: a status, and then the message

@noinline function raise(status, err)
    GC.@preserve err throw(TenonError(status, unsafe_string(Ptr{UInt8}(pointer_from_objref(err)) + sizeof(Cint))))
end

# As @ccall, for a function that returns a tn_status. The argument `err` stands for its tn_error.
macro checked(call)
    err = gensym(:err)
    arguments = replace(call.args[2:end], :err => :($err::Ptr{Cvoid}))
    return esc(quote
        $err = Ref{ErrorRecord}()
        let status = @ccall libtenon.$(call.args[1])($(arguments...))::Cint
            status == 0 || raise(status, $err)
        end
    end)
end

const Handle = Ptr{Cvoid}

const DTYPES = IdDict{Type,Cint}(Bool => 0, Int8 => 3, Int16 => 4, Int32 => 5, Int64 => 6, UInt8 => 9, UInt16 => 10,
                                 UInt32 => 11, UInt64 => 12, Float16 => 23, Float32 => 24, Float64 => 25,
                                 ComplexF32 => 26, ComplexF64 => 27)

unsigned_type(@nospecialize T) = (UInt8, UInt16, UInt32, UInt64)[trailing_zeros(sizeof(T)) + 1]
is_machine_type(@nospecialize T) = isprimitivetype(T) && sizeof(T) in (1, 2, 4, 8)

# Any other primitive type, such as Char or an enumeration, travels as its bits.
dtype(@nospecialize T) = DTYPES[haskey(DTYPES, T) ? T : unsigned_type(T)]

struct ArrayType
    dtype::Cint
    rank::Cint
    shape::Ptr{Int64}
end

struct Stream
    size::Csize_t
    client::Handle
    device::Cint
    is_adopted::Cint
    native::Handle
end

Stream(device) = Stream(sizeof(Stream), client().handle, device, 0, C_NULL)

struct DeviceInfo
    size::Csize_t
    texts::NTuple{3,Cstring}
    ordinal::Cint
    bytes::NTuple{5,Int64}
end

function describe_device(handle, device)
    info = Ref(DeviceInfo(sizeof(DeviceInfo), ntuple(_ -> Cstring(C_NULL), 3), 0, ntuple(_ -> 0, 5)))
    @checked tn_device_describe(handle::Handle, device::Cint, err, info::Ptr{DeviceInfo})
    names = (:backend, :name, :target, :used_bytes, :peak_used_bytes, :reserved_bytes, :limit_bytes, :spilled_bytes)
    return NamedTuple{names}((unsafe_string.(info[].texts)..., info[].bytes...))
end

# What Julia's arrays hold on one device.
mutable struct Usage
    const limit_bytes::Int
    const is_host::Bool
    @atomic live_bytes::Int
    @atomic fresh_bytes::Int # allocated since the last collection
    @atomic patience_bytes::Int # to be allocated before the next full one
end

struct Client
    handle::Handle
    usages::Vector{Usage}
end

const client = OncePerProcess{Client}() do
    handle = Ref{Handle}()
    # A driver may hold SIGSEGV until the call returns, and the collector stops other threads with that signal.
    was_collecting = GC.enable(false)
    try
        @checked tn_client_open(C_NULL::Ptr{Cvoid}, 0::Csize_t, err, handle::Ptr{Handle})
    finally
        GC.enable(was_collecting)
    end
    set_collector(handle[])
    count = @ccall libtenon.tn_device_count(handle[]::Handle)::Cint
    # A driver must not be unloaded under running work. Finalizers, which come later, still need the client.
    atexit() do
        foreach(id -> @ccall(libtenon.tn_device_wait(handle[]::Handle, id::Cint, C_NULL::Ptr{Cvoid})::Cint), 0:count-1)
    end
    infos = [describe_device(handle[], id) for id in 0:count-1]
    Client(handle[], [Usage(info.limit_bytes, info.backend == "cpu", 0, 0, 0) for info in infos])
end

"The numbers of the devices, from 0."
devices() = 0:length(client().usages)-1

"`device()` is where this task makes new arrays, and `device(x)` is where an array lies."
device() = get(task_local_storage(), :tenon_device, 0)::Int

"Chooses where this task makes new arrays. An operation runs where its operands lie."
function device!(id::Integer)
    id in devices() || throw(ArgumentError("there is no device $id; the devices are $(devices())"))
    task_local_storage(:tenon_device, Int(id))
    return nothing
end

"A device's back end, name and target, and the bytes that it holds, may hold and has spilled."
device_info(id::Integer=device()) = describe_device(client().handle, id)

"Waits for all the work that a device has been given."
function synchronize(id::Integer=device())
    @checked tn_device_wait(client().handle::Handle, id::Cint, err)
    return nothing
end

"Collects garbage, and gives the memory that then holds nothing back to the driver."
function trim_memory()
    GC.gc()
    foreach(synchronize, devices())
    @checked tn_client_trim_memory(client().handle::Handle, err)
    return nothing
end
