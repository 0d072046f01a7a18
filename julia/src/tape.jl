# While a function is being compiled, its launches are recorded on a tape and nothing runs.
#
# The tape is in single-assignment form. Each write to a storage makes a version, numbered from 1 in their order.
# A storage from outside is a parameter of the program, and its first version is the negative of its position.

"A launch, or a whole `@trace` loop."
struct Step
    action::Any # a Program or a Loop
    inputs::Vector{Int}
    outputs::UnitRange{Int}
    words::UnitRange{Int} # of the tape's
end

"Its steps read the versions in `state` and make those in `next`, for as long as the first of them is true."
mutable struct Loop
    const steps::Vector{Step}
    const state::Vector{Int}
    const next::Vector{Int}
end

Base.@kwdef mutable struct Tape
    const device::Int
    const parameters::Vector{Storage} = []
    const versions::IdDict{Storage,Int} = IdDict() # the latest of each
    const steps::Vector{Step} = []
    const words::Vector{UInt64} = []
    const uploads::Dict{Tuple{DataType,Vector{UInt8}},Storage} = Dict()
    version_count::Int = 0
end

current_tape() = get(task_local_storage(), :tenon_tape, nothing)::Union{Nothing,Tape}
is_recording() = !isnothing(current_tape())

add_parameter!(tape::Tape, storage::Storage) = tape.versions[storage] = -length(push!(tape.parameters, storage))

function version!(tape::Tape, storage::Storage)
    haskey(tape.versions, storage) && return tape.versions[storage]
    Base.unsafe_convert(Handle, storage) # refuses one that has no values
    return add_parameter!(tape, storage)
end

function add_step!(tape::Tape, action, inputs::Vector{Int}, results::Vector{Storage}, words::Vector{UInt64})
    outputs = tape.version_count .+ (1:length(results))
    push!(tape.steps, Step(action, inputs, outputs, length(tape.words) .+ (1:length(words))))
    append!(tape.words, words)
    tape.version_count += length(results)
    foreach((storage, version) -> tape.versions[storage] = version, results, outputs)
end

function record!(tape::Tape, program::Program, inputs::Inputs, results::Vector{Storage})
    check_devices([inputs.storages; results], tape.device)
    add_step!(tape, program, Int[version!(tape, storage) for storage in inputs.storages], results, inputs.words)
end

function record_copy(storage::Storage, device::Int)
    check_devices([storage], device)
    return only(launch(Inputs([storage], []), build_array, Dense(storage.type, (storage.length,), 1)))[2]
end

build_blank(t::Tracer, type::DataType, length::Int) = Results([(type, zeroed(t.builder, type, [1, length]))])

# What is uploaded must be the same at every call, so the function gets a copy of it.
function record_creation(type::DataType, length::Int, device::Int, data::Ptr)
    data == C_NULL && return only(launch(Inputs(), build_blank, type, length))[2]
    bytes = copy(unsafe_wrap(Array, Ptr{UInt8}(data), length * sizeof(type)))
    original = get!(() -> create_storage(type, length, device, data), current_tape().uploads, (type, bytes))
    return record_copy(original, device)
end

# The fields of a tuple, such as findmax gives, may have different types, so each gets an array of its own.
function build_scalars(t::Tracer, source::Layout)
    x = concrete(t, elements(t, source))
    parts = type_of(x) <: Tuple{Any,Any,Vararg} ? fields_of(x) : Any[x]
    return Results([packed_result(t, settle(t, part), Int[]) for part in parts])
end

function record_scalar(source)
    inputs = Inputs()
    scalars = [Scalar(as_array(result)) for result in launch(inputs, build_scalars, source(inputs))]
    return length(scalars) == 1 ? only(scalars) : Tuple(scalars)
end

# The versions that the steps read and do not make.
free_versions(steps::Vector{Step}) =
    setdiff(Int[v for step in steps for v in step.inputs], Int[v for step in steps for v in step.outputs])

# Loops whose end depends on data. The body is recorded once, between two passes through the condition.

Base.@kwdef mutable struct OpenLoop
    const tape::Tape
    const carried::Dict{Symbol,Any} = Dict() # each variable's array or Scalar, which every trip writes to
    const updates::Vector{Pair{TenonArray,TenonArray}} = []
    goes_on::Union{Nothing,Scalar{Bool}} = nothing
    versions::IdDict{Storage,Int} = IdDict() # as the body begins
    first_step::Int = 0
end

open_loop() = is_recording() ? OpenLoop(tape=current_tape()) : nothing

array_of(x::Union{TenonArray,Scalar}) = x isa Scalar ? x.array : x

# A variable of a program's loop shares its array with no other, so the plain loop copies too, and means the same.
carry!(::Nothing, ::Symbol, x) = x isa AbstractArray ? copy(x) : x

function carry!(loop::OpenLoop, name::Symbol, x)
    x isa Union{TenonArray,Number} ||
        throw(TraceError("assigns a $(typeof(x)) to `$name` in a @trace loop, which takes arrays and numbers", []))
    own = x isa Number ? Scalar(copy(Scalar(x).array)) : copy(x)
    isnothing(loop.goes_on) && return loop.carried[name] = own
    old = loop.carried[name]
    typeof(own) === typeof(old) && size(own) == size(old) ||
        throw(TraceError("changes the type or the size of `$name` in a @trace loop", []))
    push!(loop.updates, array_of(old) => array_of(own))
    return old
end

# All the variables have been read by now, so they may have traded values.
commit!(::Nothing) = nothing
commit!(loop::OpenLoop) = foreach(splat(copyto!), loop.updates)

goes_on!(::Nothing, condition) = condition isa Scalar ? fetch(condition) : condition

function goes_on!(loop::OpenLoop, condition::Union{Bool,Scalar{Bool}})
    tape = loop.tape
    if isnothing(loop.goes_on)
        loop.goes_on = Scalar(copy(Scalar(condition).array))
        loop.versions, loop.first_step = copy(tape.versions), length(tape.steps) + 1
        return true
    end
    flag = copyto!(loop.goes_on.array, Scalar(condition).array).storage
    before = merge(IdDict{Storage,Int}(storage => -i for (i, storage) in enumerate(tape.parameters)), loop.versions)
    written = Storage[x for (x, version) in before if tape.versions[x] != version]
    sort!(written; by=x -> (x !== flag, before[x]))
    steps = splice!(tape.steps, loop.first_step:length(tape.steps))
    action = Loop(steps, [before[x] for x in written], [tape.versions[x] for x in written])
    filter!(entry -> haskey(before, entry.first), tape.versions) # what the body made ends with it
    add_step!(tape, action, union(action.state, free_versions(steps)), written, UInt64[])
    return false
end

const DEFINITIONS = (:function, :->, :quote)

# The variables that the left side of an assignment names.
targets(x) =
    x isa Symbol ? [x] : Meta.isexpr(x, (:tuple, :parameters, :...)) ? mapreduce(targets, vcat, x.args) : Symbol[]

# The variables that an expression assigns, outside the functions that it defines. Its macros are already expanded.
function assigned_names(x, parent::Symbol=:block)
    x isa Expr && !(x.head in DEFINITIONS) || return Symbol[]
    is_assignment = endswith(String(x.head), '=') && !startswith(String(x.head), '.')
    own = is_assignment && !(parent in (:tuple, :for, :let, :generator)) ? targets(x.args[1]) : Symbol[]
    return reduce(vcat, [assigned_names(arg, x.head) for arg in x.args]; init=own)
end

function jumps_out(x, is_in_inner_loop::Bool=false)
    x isa Expr && !(x.head in DEFINITIONS) || return false
    (x.head === :return || x.head in (:break, :continue) && !is_in_inner_loop) && return true
    return any(arg -> jumps_out(arg, is_in_inner_loop || x.head in (:for, :while)), x.args)
end

"""
    @trace while condition ... end

A loop whose condition depends on arrays. Within `@compile` it becomes a loop of the program, and elsewhere it is a
plain one. The variables that it assigns must be arrays or numbers, and keep their types and sizes. Before each test of
the condition, each of them gets a copy of its array, which costs nothing once compiled.
"""
macro trace(statement)
    Meta.isexpr(statement, :while) && !jumps_out(statement.args[2]) ||
        throw(ArgumentError("@trace needs a `while` loop with no `break`, `continue` or `return`"))
    condition, body = statement.args
    names = filter(name -> any(!=('_'), String(name)), unique(assigned_names(macroexpand(__module__, body))))
    is_defined(name) = esc(Expr(:isdefined, name))
    carries = [:(existed[$i] && $(is_defined(name)) && ($(esc(name)) = carry!(loop, $(QuoteNode(name)), $(esc(name)))))
               for (i, name) in enumerate(names)]
    return quote
        local loop, existed = open_loop(), ($(map(is_defined, names)...),)
        while $(Expr(:block, carries..., :(commit!(loop)), :(goes_on!(loop, $(esc(condition))))))
            $(esc(body))
        end
    end
end
