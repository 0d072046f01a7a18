# From a layout to a running program. Its value goes to a new array, into an old one, or back to the host.
#
# A program's parameters are the buffers and then, if there are scalars, one vector of words. It has one result, and a
# second that says which exception was thrown if any can be.

mutable struct Executable
    const handle::Handle
    const kernel_count::Int
end

struct Program
    executable::Executable
    type::DataType # of an element of the result
    part::DataType
    length::Int
    exceptions::Vector{KernelException}
end

# A new method can change what a function does, so programs are traced again in each world. Most come out the same, and
# find their executables by their text.
mutable struct Cache
    const programs::IdDict{Any,Program}
    const executables::Dict{Tuple{String,Int},Executable}
    world::UInt
    @atomic compiled::Int
    @atomic launched::Int
end

const CACHE = Cache(IdDict(), Dict(), 0, 0, 0)
const CACHE_LOCK = ReentrantLock()
const MAX_CACHED = 4096

"How many programs have been compiled, and kernels launched, for broadcasts, indexing and reductions."
statistics() = (programs=(@atomic CACHE.compiled), kernels=(@atomic CACHE.launched))

struct ExecutableInfo
    size::Csize_t
    signature::NTuple{4,Csize_t}
    kernel_count::Cint
    temporary_bytes::Int64
end

function compile(text::String, device::Int)
    handle, info = Ref{Handle}(), Ref(ExecutableInfo(sizeof(ExecutableInfo), (0, 0, 0, 0), 0, 0))
    @checked tn_compile(client().handle::Handle, device::Cint, text::Ptr{UInt8}, sizeof(text)::Csize_t, err,
                        handle::Ptr{Handle})
    @checked tn_executable_inspect(handle[]::Handle, err, info::Ptr{ExecutableInfo})
    @atomic CACHE.compiled += 1
    return finalizer(Executable(handle[], info[].kernel_count)) do executable
        @ccall libtenon.tn_executable_free(executable.handle::Handle)::Cvoid
    end
end

@nospecialize

alternatives(x) = x isa Choice ? Any[alternatives(x.yes); alternatives(x.no)] : Any[type_of(x)]

# Where branches give different types, as in `x > 0 ? x : 0`, an Array would have an abstract type. We promote.
function concrete(t::Tracer, x)
    x isa Never && throw(last(t.failures)[2])
    types = unique(alternatives(x))
    type = promote_type(types...)
    isbitstype(type) || refuse(t, "gives $(join(types, " or "))")
    return x isa Choice ? trace(t, convert, type, x) : x
end

# Each of these gives the type of an element, and the program's result.

function build_array(t::Tracer, source::Layout)
    source isa Union{Dense,Rearranged,View} && return source.type, load(t, source)
    x = concrete(t, elements(t, source))
    element_parts(type_of(x))
    return type_of(x), pack(t, x, dims_of(source))
end

function build_scalar(t::Tracer, source::Layout)
    x = concrete(t, elements(t, source))
    return type_of(x), joined(Value[reshaped(to_word(leaf), [1]) for leaf in [leaves(t, x); lift(t, 0)]], 1)
end

function build_update(t::Tracer, destination::Layout, source::Layout, type::DataType)
    x = elements(t, source)
    x = concrete(t, x isa Never ? x : trace(t, convert, type, x))
    return type, store(t, destination, pack(t, x, dims_of(destination)))
end

# The number of the first exception that some element throws, or one more than there are.
function first_failure(t::Tracer)
    none = lift(t, Int32(length(t.failures) + 1))
    firsts = map(enumerate(t.failures)) do (i, (condition, _))
        reshaped(reduced(select(condition, like(none, i), none), "minimum", none, eachindex(condition.dims)), [1])
    end
    return reduce((a, b) -> op("minimum", a, b), firsts)
end

# `declared` has each parameter's type and length. This needs no device.
function write_program(declared::Vector{Tuple{DataType,Int}}, build, args::Tuple)
    return with_builder() do builder
        t = Tracer(builder, Value[parameter(builder, type, [count]; is_donated=i == 1 && build === build_update)
                                  for (i, (type, count)) in enumerate(declared)])
        type, result = build(t, args...)
        count = prod(result.dims)
        count == 0 && empty!(t.failures)
        results = [reshaped(result, [count])]
        isempty(t.failures) || push!(results, first_failure(t))
        finish(builder, results), (type, result.type, count, last.(t.failures))
    end
end

function build_program(inputs::Inputs, build, args::Tuple)
    declared = [(storage.type, storage.length) for storage in inputs.storages]
    isempty(inputs.words) || push!(declared, (UInt64, length(inputs.words)))
    text, result = write_program(declared, build, args)
    return Program(get!(() -> compile(text, device(inputs)), CACHE.executables, (text, device(inputs))), result...)
end

function find_program(inputs::Inputs, build, args::Tuple)
    @lock CACHE_LOCK begin
        world = Base.get_world_counter()
        (world != CACHE.world || length(CACHE.programs) >= MAX_CACHED) && empty!(CACHE.programs)
        length(CACHE.executables) >= MAX_CACHED && empty!(CACHE.executables)
        CACHE.world = world
        return get!(() -> build_program(inputs, build, args), CACHE.programs, (build, args, device(inputs)))
    end
end

# Runs a program, and gives the type of its elements and their storage. That is the first input, for an update.
function launch(inputs::Inputs, build, args...)
    on = device(inputs)
    for storage in inputs.storages
        storage.device == on || throw(ArgumentError("the arrays are on devices $on and $(storage.device); copy one"))
    end
    program = find_program(inputs, build, args)
    arguments = copy(inputs.storages)
    isempty(inputs.words) || push!(arguments, upload(inputs.words, on).storage)
    results = [build === build_update ? arguments[1] : Storage(program.part, program.length, on)]
    isempty(program.exceptions) || push!(results, Storage(Int32, 1, on))
    execute(program.executable, on, arguments, results)
    isempty(inputs.words) || release!(last(arguments))
    if !isempty(program.exceptions)
        thrown = only(download!(Int32[0], results[2]))
        thrown <= length(program.exceptions) && throw(program.exceptions[thrown])
    end
    return program.type, results[1]
end

function execute(executable::Executable, device::Int, arguments::Vector{Storage}, results::Vector{Storage})
    given, made = Base.unsafe_convert.(Handle, arguments), Base.unsafe_convert.(Handle, results)
    GC.@preserve executable arguments results in_turn() do
        @checked tn_execute(executable.handle::Handle, Stream(device)::Ref{Stream}, given::Ptr{Handle},
                            length(given)::Csize_t, made::Ptr{Handle}, length(made)::Csize_t, err, C_NULL::Ptr{Handle})
    end
    for (result, handle) in zip(results, made)
        @atomicreplace result.handle C_NULL => handle
    end
    @atomic CACHE.launched += executable.kernel_count
end

# In each of these, `source` makes a layout from the Inputs that it is given.

function materialize(source)
    inputs = Inputs()
    x = source(inputs)
    type, storage = launch(inputs, build_array, x)
    return TenonArray{type,length(x.dims)}(storage, x.dims)
end

function to_host(source)
    inputs = Inputs()
    type, storage = launch(inputs, build_scalar, source(inputs))
    words = download!(Vector{UInt64}(undef, storage.length), storage)
    release!(storage)
    return assemble(type, leaf -> Core.bitcast(leaf, popfirst!(words) % unsigned_type(leaf)))
end

# Writes to `x`, or to its elements at `indices`. All is read before anything is written, so overlaps are harmless.
function assign!(source, x, indices=nothing)
    inputs = Inputs()
    destination = isnothing(indices) ? layout(inputs, x) : view_layout(inputs, x, indices)
    0 in destination.dims || launch(inputs, build_update, destination, source(inputs), eltype(x))
    return x
end

@specialize
