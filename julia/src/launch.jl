# From a layout to a running program. Its value goes to a new array, into an old one, or back to the host.
#
# A program's parameters are the buffers and then, if there are scalars, one vector of words. After its results comes
# one that says which exception was thrown, if any can be. While a function is compiled, launches go on a tape instead.

mutable struct Executable
    const handle::Handle
    const kernel_count::Int
end

"The elements of a result, and the type and size of the tensor that they are packed in."
struct Output
    type::DataType
    part::DataType
    dims::Vector{Int}
end

"`build(tracer, args...)` adds its ops to a builder."
mutable struct Program
    const build::Function
    const args::Tuple
    const outputs::Vector{Output}
    const exceptions::Vector{Exception}
    code::Union{String,Executable} # it is compiled when it first runs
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

"How many programs have been compiled, and kernels launched."
statistics() = (programs=(@atomic CACHE.compiled), kernels=(@atomic CACHE.launched))

struct ExecutableInfo
    size::Csize_t
    signature::NTuple{4,Csize_t}
    kernel_count::Cint
    temporary_bytes::Int64
end

function compile_text(text::String, device::Int)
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

# Each of these gives a list of results: the type of an element, and the packed tensor.

const Results = Vector{Tuple{DataType,Value}}

function packed_result(t::Tracer, x, dims::Vector{Int})
    element_parts(type_of(x))
    return type_of(x), pack(t, x, dims)
end

function build_array(t::Tracer, source::Layout)
    source isa Moved && return Results([(source.type, load(t, source))])
    return Results([packed_result(t, concrete(t, elements(t, source)), dims_of(source))])
end

function build_tensors(t::Tracer, f, sources::Tuple)
    return Results([packed_result(t, from_tensor(x), x.dims) for x in f((tensor(t, source) for source in sources)...)])
end

function build_scalar(t::Tracer, source::Layout)
    x = concrete(t, elements(t, source))
    words = Value[reshaped(to_word(leaf), [1]) for leaf in [leaves(t, x); lift(t, 0)]]
    return Results([(type_of(x), joined(words, 1))])
end

function build_update(t::Tracer, destination::Layout, source::Layout, type::DataType)
    x = elements(t, source)
    x = concrete(t, x isa Never ? x : trace(t, convert, type, x))
    return Results([(type, store(t, destination, pack(t, x, dims_of(destination))))])
end

# Where there are no elements, none can throw.
function build_results(t::Tracer, build::Function, args::Tuple)
    results = build(t, args...)
    !isempty(results) && all(result -> 0 in result[2].dims, results) && empty!(t.failures)
    return results
end

flattened(x::Value) = reshaped(x, [prod(x.dims)])

const NO_FAILURE = typemax(Int32)

# The number of the first exception that some element throws, where `before` others come first.
function first_failure(t::Tracer, before::Int=0)
    none = lift(t, NO_FAILURE)
    firsts = map(enumerate(t.failures)) do (i, (condition, _))
        number = select(condition, like(none, before + i), none)
        flattened(reduced(number, "minimum", none, eachindex(condition.dims)))
    end
    return reduce((a, b) -> op("minimum", a, b), firsts)
end

# `declared` has each buffer's type and length. This needs no device.
function write_program(declared::Vector{Tuple{DataType,Int}}, word_count::Int, build::Function, args::Tuple)
    return with_builder() do builder
        buffers = Value[parameter(builder, type, [count]; is_donated=i == 1 && build === build_update)
                        for (i, (type, count)) in enumerate(declared)]
        words = word_count == 0 ? nothing : parameter(builder, UInt64, [word_count])
        t = Tracer(builder, buffers, Value[reshaped(sliced(words, 1, i:i), Int[]) for i in 1:word_count])
        results = build_results(t, build, args)
        values = Value[flattened(x) for (_, x) in results]
        isempty(t.failures) || push!(values, first_failure(t))
        outputs = Output[Output(type, x.type, x.dims) for (type, x) in results]
        Program(build, args, outputs, last.(t.failures), finish(builder, values))
    end
end

function find_program(inputs::Inputs, build::Function, args::Tuple)
    @lock CACHE_LOCK begin
        world = Base.get_world_counter()
        (world != CACHE.world || length(CACHE.programs) >= MAX_CACHED) && empty!(CACHE.programs)
        CACHE.world = world
        return get!(CACHE.programs, (build, args, device(inputs))) do
            declared = Tuple{DataType,Int}[(storage.type, storage.length) for storage in inputs.storages]
            write_program(declared, length(inputs.words), build, args)
        end::Program
    end
end

function find_executable(text::String, device::Int)
    @lock CACHE_LOCK begin
        length(CACHE.executables) >= MAX_CACHED && empty!(CACHE.executables)
        return get!(() -> compile_text(text, device), CACHE.executables, (text, device))
    end
end

function check_devices(storages::Vector{Storage}, on::Int)
    for storage in storages
        storage.device == on || throw(ArgumentError("the arrays are on devices $on and $(storage.device); copy one"))
    end
end

# Runs a program, and pairs each output with its storage. That is the first input, for an update.
function launch(inputs::Inputs, build::Function, args...)
    on, tape = device(inputs), current_tape()
    check_devices(inputs.storages, on)
    program = find_program(inputs, build, args)
    create = isnothing(tape) ? Storage : placeholder
    results = build === build_update ? inputs.storages[1:1] :
              Storage[create(output.part, prod(output.dims), on) for output in program.outputs]
    isnothing(tape) ? run_program(program, inputs, results) : record!(tape, program, inputs, results)
    return Tuple{Output,Storage}[(output, result) for (output, result) in zip(program.outputs, results)]
end

function run_program(program::Program, inputs::Inputs, results::Vector{Storage})
    on, code, arguments = device(inputs), program.code, copy(inputs.storages)
    executable = code isa String ? (program.code = find_executable(code, on)) : code
    isempty(inputs.words) || push!(arguments, upload(inputs.words, on).storage)
    execute(executable, on, arguments, results, program.exceptions)
    isempty(inputs.words) || release!(last(arguments))
end

function execute(executable::Executable, device::Int, arguments::Vector{Storage}, results::Vector{Storage},
                 exceptions::Vector{Exception})
    isempty(exceptions) || (results = [results; Storage(Int32, 1, device)])
    given = Handle[Base.unsafe_convert(Handle, x) for x in arguments]
    made = Handle[Base.unsafe_convert(Handle, x) for x in results]
    GC.@preserve executable arguments results in_turn() do
        @checked tn_execute(executable.handle::Handle, Stream(device)::Ref{Stream}, given::Ptr{Handle},
                            length(given)::Csize_t, made::Ptr{Handle}, length(made)::Csize_t, err, C_NULL::Ptr{Handle})
    end
    for (result, handle) in zip(results, made)
        @atomicreplace result.handle C_NULL => handle
    end
    @atomic CACHE.launched += executable.kernel_count
    isempty(exceptions) && return
    thrown = only(download!(Int32[0], last(results)))
    thrown == NO_FAILURE || throw(exceptions[thrown])
end

function as_array(result::Tuple{Output,Storage}, dims::Dims=Dims(result[1].dims[2:end]))
    output, storage = result
    return TenonArray{output.type,length(dims)}(storage, dims)
end

# In each of these, `source` makes a layout from the Inputs that it is given.

function materialize(source)
    inputs = Inputs()
    x = source(inputs)
    return as_array(only(launch(inputs, build_array, x)), x.dims)
end

function to_host(source)
    is_recording() && return record_scalar(source)
    inputs = Inputs()
    output, storage = only(launch(inputs, build_scalar, source(inputs)))
    words = download!(Vector{UInt64}(undef, storage.length), storage)
    release!(storage)
    return assemble(output.type, leaf -> Core.bitcast(leaf, popfirst!(words) % unsigned_type(leaf)))
end

# Writes to `x`, or to its elements at `indices`. All is read before anything is written, so overlaps are harmless.
function assign!(source, x, indices=nothing)
    inputs = Inputs()
    destination = isnothing(indices) ? layout(inputs, x) : view_layout(inputs, x, indices)
    0 in destination.dims || launch(inputs, build_update, destination, source(inputs), eltype(x))
    return x
end

@specialize
