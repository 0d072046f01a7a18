# The memory behind arrays, and how Julia's collector learns that a device is short of it.
#
# A finalizer may run at any allocation, on any thread, so it takes no lock: it only frees a handle and counts.

"A flat buffer of a primitive type, which all reshapes and views of an array share."
mutable struct Storage
    @atomic handle::Handle
    const type::DataType
    const length::Int
    const device::Int
    const usage::Usage
end

size_bytes(storage::Storage) = storage.length * sizeof(storage.type)

# Has no buffer yet, but is counted already, so that the collector knows what the call that fills it will need.
function Storage(type::DataType, length::Int, device::Int)
    usage = client().usages[device+1]
    storage = Storage(C_NULL, type, length, device, usage)
    # On the CPU the limit is the whole machine, so garbage may only grow to half of what is held, as in Julia's heap.
    if usage.is_host && (@atomic usage.fresh_bytes) > max(256 << 20, (@atomic usage.live_bytes) ÷ 2)
        @atomic usage.fresh_bytes = 0
        GC.gc(false)
    end
    bytes = Base.checked_mul(length, sizeof(type))
    @atomic usage.live_bytes += bytes
    @atomic usage.fresh_bytes += bytes
    return finalizer(release!, storage)
end

const FREED = Handle(1)
const PLACEHOLDER = Handle(2)

# What stands for a buffer while `@compile` records a function.
placeholder(type::DataType, length::Int, device::Int) =
    Storage(PLACEHOLDER, type, length, device, client().usages[device+1])
is_placeholder(storage::Storage) = (@atomic storage.handle) == PLACEHOLDER

function release!(storage::Storage)
    is_placeholder(storage) && return
    handle = @atomicswap storage.handle = FREED
    handle == FREED && return
    @atomic storage.usage.live_bytes -= size_bytes(storage)
    @ccall libtenon.tn_buffer_free(handle::Handle)::Cvoid
end

function Base.unsafe_convert(::Type{Handle}, storage::Storage)
    handle = @atomic storage.handle
    handle == FREED && throw(ArgumentError("the array has been freed by Tenon.unsafe_free!"))
    handle == PLACEHOLDER && throw(ArgumentError("the array was made by @compile, and has no values outside it"))
    return handle
end

Base.cconvert(::Type{Handle}, storage::Storage) = storage

# The library calls this on the thread that needs memory, at every call while a device is seven eighths full. Arrays
# that are really held keep it so, and therefore a collection waits until half of the last eighth has been allocated.
function relieve_pressure(::Ptr{Cvoid}, device::Cint)
    usage = client().usages[device+1]
    (@atomic usage.fresh_bytes) < usage.limit_bytes ÷ 16 && return
    patience_bytes = @atomic usage.patience_bytes -= @atomicswap usage.fresh_bytes = 0
    GC.gc(false)
    (patience_bytes > 0 || (@atomic usage.live_bytes) <= usage.limit_bytes ÷ 8 * 7) && return
    GC.gc(true)
    # Once what is held must spill anyway, a full collection costs more than it is likely to save.
    @atomic usage.patience_bytes = (@atomic usage.live_bytes) > usage.limit_bytes ? usage.limit_bytes ÷ 2 : 0
    return
end

function set_collector(client::Handle)
    collector = @cfunction(relieve_pressure, Cvoid, (Ptr{Cvoid}, Cint))
    @checked tn_client_set_collector(client::Handle, collector::Ptr{Cvoid}, C_NULL::Ptr{Cvoid}, err)
end

# A buffer is empty for a moment while a program updates it, so calls that use buffers take turns. This is not a lock,
# because holding one would keep the collector from running finalizers.
const TURN = Base.Semaphore(1)
in_turn(f) = Base.acquire(f, TURN)

# A copy of the memory at `data`, or unspecified values if that is null.
function create_storage(type::DataType, length::Int, device::Int, data::Ptr=C_NULL)
    storage, shape, buffer = Storage(type, length, device), Int64[length], Ref{Handle}()
    GC.@preserve shape begin
        flat = ArrayType(dtype(type), 1, pointer(shape))
        if data == C_NULL
            @checked tn_buffer_allocate(client().handle::Handle, device::Cint, flat::Ref{ArrayType}, err,
                                        buffer::Ptr{Handle})
        else
            @checked tn_buffer_upload(client().handle::Handle, device::Cint, flat::Ref{ArrayType}, data::Ptr{Cvoid},
                                      C_NULL::Ptr{Int64}, err, buffer::Ptr{Handle})
        end
    end
    @atomic storage.handle = buffer[]
    return storage
end

function clone(storage::Storage, device::Int)
    is_recording() && return record_copy(storage, device)
    copy, buffer = Storage(storage.type, storage.length, device), Ref{Handle}()
    in_turn(() -> @checked tn_buffer_clone(storage::Handle, device::Cint, err, buffer::Ptr{Handle}))
    @atomic copy.handle = buffer[]
    return copy
end

Base.deepcopy_internal(storage::Storage, seen::IdDict) = get!(() -> clone(storage, storage.device), seen, storage)

function download!(host::Array, storage::Storage)
    is_recording() && throw(TraceError("reads an array on the host, which a compiled function cannot do", []))
    done = Ref{Handle}(C_NULL)
    GC.@preserve host try
        in_turn() do
            @checked tn_buffer_download(storage::Handle, host::Ptr{Cvoid}, C_NULL::Ptr{Int64}, err, done::Ptr{Handle})
        end
        @checked tn_event_await(done[]::Handle, err)
    finally
        @ccall libtenon.tn_event_free(done[]::Handle)::Cvoid
    end
    return host
end
