# Turns a call of a Julia function on scalars into elementwise ops, by interpreting its lowered code.
#
# Every type is known, so dispatch, promotion and conversion are Julia's own. What is known while tracing stands for
# itself; anything else is a Value, a Record or a Choice. Both sides of an unknown branch are followed, and meet again
# in selects. A loop is unrolled. A path that throws ends there, and its condition is recorded.

"A function cannot run on a device. `calls` leads from it to the reason."
struct TraceError <: Exception
    reason::String
    calls::Vector{Any}
end

"A function threw an exception for some element on the device. `calls` leads from it to the `throw`."
struct KernelException <: Exception
    calls::Vector{Any}
end

function show_calls(io::IO, calls)
    for signature in unique(calls)
        print(io, "\n  in ")
        Base.show_tuple_as_call(io, :call, signature)
    end
end

function Base.showerror(io::IO, e::TraceError)
    print(io, "TraceError: cannot run this on a device, because it ", e.reason)
    show_calls(io, e.calls)
end

function Base.showerror(io::IO, e::KernelException)
    print(io, "KernelException: an exception was thrown on the device; run the same code on an Array to see it")
    show_calls(io, e.calls)
end

"A struct or tuple, some of whose fields are not known."
struct Record
    type::DataType
    fields::Vector{Any}
end

"One of two things. `settle` makes it a select if they have one type."
struct Choice
    condition::Value
    yes::Any
    no::Any
end

"The result of a call that always throws, and the contents of a variable that has no value."
struct Never end

const Path = Vector{Tuple{Value,Bool}} # the branches that lead here: each condition, and what it was

mutable struct Tracer
    const builder::Handle
    const parameters::Vector{Value}
    const words::Vector{Value}
    const failures::Vector{Tuple{Value,Exception}}
    const calls::Vector{Any}
    const foldable::IdDict{Any,Bool}
    const conjunctions::IdDict{Any,Value}
    path::Path
    checks_bounds::Bool
end

Tracer(builder::Handle, parameters::Vector{Value}, words::Vector{Value}) =
    Tracer(builder, parameters, words, [], [], IdDict(), IdDict(), Path(), true)

const MAX_TURNS = 256 # of the loops in one call
const MAX_DEPTH = 200

@nospecialize

refuse(t::Tracer, reason::String) = throw(TraceError(reason, copy(t.calls)))

# Traced values.

is_known(x) = !(x isa Union{Value,Record,Choice})
type_of(x) = x isa Union{Value,Record} ? x.type : typeof(x)
dispatch_type(x) = is_known(x) ? Core.Typeof(x) : x.type
fields_of(x) = x isa Record ? x.fields : Any[getfield(x, i) for i in 1:nfields(x)]

function record(type::DataType, fields::Vector{Any})
    all(is_known, fields) || return Record(type, fields)
    return ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), type, fields, length(fields))
end

tuple_of(fields::Vector{Any}) = record(Tuple{Any[type_of(field) for field in fields]...}, fields)

function lift(t::Tracer, x)
    x isa Value && return x
    is_machine_type(typeof(x)) || refuse(t, "computes with $(type_of(x)), which devices lack")
    return constant(t.builder, x)
end

# The primitive values that `x` is made of, and the converse.
function leaves(t::Tracer, x)
    isprimitivetype(type_of(x)) && return [lift(t, x)]
    return Value[leaf for field in fields_of(x) for leaf in leaves(t, settle(t, field))]
end

function assemble(type::DataType, next_leaf)
    isprimitivetype(type) && return next_leaf(type)
    return record(type, Any[assemble(field, next_leaf) for field in fieldtypes(type)])
end

from_leaves(type::DataType, values::Vector{Value}) = (rest = copy(values); assemble(type, _ -> popfirst!(rest)))

choose(condition::Value, yes, no) = yes === no || no isa Never ? yes : yes isa Never ? no : Choice(condition, yes, no)

function settle(t::Tracer, x)
    x isa Choice || return x
    yes, no = settle(t, x.yes), settle(t, x.no)
    type = type_of(yes)
    if yes isa Choice || type !== type_of(no) || ismutabletype(type) || yes isa Type || yes === no
        return choose(x.condition, yes, no)
    end
    isprimitivetype(type) && return select(x.condition, lift(t, yes), lift(t, no))
    return record(type, Any[settle(t, choose(x.condition, a, b)) for (a, b) in zip(fields_of(yes), fields_of(no))])
end

# Paths.

# Each turn of a loop may lengthen a path, so its beginnings are remembered.
function conjunction(t::Tracer, path::Path)
    so_far = nothing
    for (condition, holds) in path
        before = so_far
        so_far = get!(t.conjunctions, (before, condition, holds)) do
            term = holds ? condition : op("not", condition)
            isnothing(before) ? term : op("and", before, term)
        end
    end
    return @something so_far lift(t, true)
end

function fail(t::Tracer, exception=nothing)
    isempty(t.path) && throw(something(exception, KernelException(copy(t.calls))))
    push!(t.failures, (conjunction(t, t.path), KernelException(copy(t.calls))))
    return Never()
end

# `f` of each side of a Choice.
function distribute(f, t::Tracer, x::Choice)
    path = t.path
    t.path = [path; (x.condition, true)]
    yes = f(x.yes)
    t.path = [path; (x.condition, false)]
    no = f(x.no)
    t.path = path
    return settle(t, choose(x.condition, yes, no))
end

"One way through a function: its variables, and then the values of its statements."
struct State
    path::Path
    values::Vector{Any}
end

function merge_states(t::Tracer, a::State, b::State)
    shared = findfirst(splat(!==), collect(zip(a.path, b.path)))::Int - 1
    own, other, path = a.path[shared+1:end], b.path[shared+1:end], a.path[1:shared]
    condition = conjunction(t, own)
    are_complements = length(own) == length(other) == 1 && own[1][1] === other[1][1]
    are_complements || push!(path, (op("or", condition, conjunction(t, other)), true))
    return State(path, Any[choose(condition, x, y) for (x, y) in zip(a.values, b.values)])
end

# Calls.

trace(t::Tracer, f, args...) = call(t, Any[f, args...])

# `args` starts with the function.
function call(t::Tracer, args::Vector{Any})
    open = findfirst(x -> x isa Choice, args)
    isnothing(open) || return distribute(x -> call(t, setindex!(copy(args), x, open)), t, args[open])
    f = args[1]
    f isa Core.IntrinsicFunction && return call_intrinsic(t, f, args[2:end])
    is_primitive(f) && return call_primitive(t, f, args[2:end])
    all(is_known, args) && is_foldable(t, args) && return fold(t, f, args[2:end])
    substituted = Any[substitute; args]
    has_substitute = Core._hasmethod(signature_of(substituted))
    return has_substitute ? enter(t, substituted; shown=signature_of(args)) : enter(t, args)
end

signature_of(args::Vector{Any}) = Tuple{Any[dispatch_type(x) for x in args]...}

# Only a call that always gives the same answer may be made once and for all: not rand(), nor a read of memory.
function is_foldable(t::Tracer, args::Vector{Any})
    return get!(t.foldable, signature_of(args)) do
        Core.Compiler.is_foldable(Base.infer_effects(args[1], signature_of(args[2:end])))
    end
end

function fold(t::Tracer, f, args::Vector{Any})
    try
        return invokelatest(f, args...)
    catch exception
        exception isa InterruptException && rethrow()
        return fail(t, exception)
    end
end

function enter(t::Tracer, args::Vector{Any}, signature=signature_of(args); shown=signature)
    world = Base.get_world_counter()
    match = Base._which(signature; world, raise=false)
    isnothing(match) && return fail(t, TraceError("makes a call that matches no method, or several", [t.calls; shown]))
    push!(t.calls, shown)
    length(t.calls) > MAX_DEPTH && refuse(t, "recurses to a depth that depends on its arguments")
    instance = Core.Compiler.specialize_method(match.method, signature_of(args), match.sparams)
    code = Core.Compiler.retrieve_code_info(instance, world)
    code isa Core.CodeInfo || refuse(t, "calls a function that has no Julia code")
    count = Int(code.nargs)
    values = fill!(Vector{Any}(undef, length(code.slotnames) + length(code.code)), Never())
    values[1:count] = code.isva ? push!(args[1:count-1], tuple_of(args[count:end])) : args
    path = t.path
    result = interpret(t, Frame(code.code, length(code.slotnames), match.sparams), State(path, values))
    t.path = path
    pop!(t.calls)
    return result
end

# Statements.

struct Frame
    statements::Vector{Any}
    slot_count::Int
    static_parameters::Core.SimpleVector
end

# The state that is furthest behind goes first, so that paths meet as soon as they can.
function interpret(t::Tracer, frame::Frame, start::State)
    waiting, exit, turns = Dict(1 => start), length(frame.statements) + 1, 0
    arrive(at, state) = waiting[at] = haskey(waiting, at) ? merge_states(t, waiting[at], state) : state
    while !isempty(waiting)
        at = minimum(keys(waiting))
        state = pop!(waiting, at)
        at == exit && return settle(t, state.values[1])
        t.path = state.path
        statement = frame.statements[at]
        if leads_to_throw(frame, at)
            fail(t)
        elseif statement isa Core.ReturnNode
            arrive(exit, State(state.path, Any[evaluate(t, frame, state, statement.val)]))
        elseif statement isa Core.GotoNode
            turns += statement.label <= at
            turns > MAX_TURNS && refuse(t, "has a loop with no constant bound of at most $MAX_TURNS turns")
            arrive(statement.label, state)
        elseif statement isa Core.GotoIfNot
            condition = evaluate(t, frame, state, statement.cond)
            type_of(condition) === Bool || refuse(t, "branches on something that is not a Bool")
            if condition isa Bool
                arrive(condition ? at + 1 : statement.dest, state)
            else
                arrive(at + 1, State([state.path; (condition, true)], copy(state.values)))
                arrive(statement.dest, State([state.path; (condition, false)], state.values))
            end
        else
            value = state.values[frame.slot_count+at] = evaluate(t, frame, state, statement)
            value isa Never || arrive(at + 1, state)
        end
    end
    return Never()
end

# Whether the code from here goes straight to a throw. The message that it would build on the way cannot be traced.
function leads_to_throw(frame::Frame, at::Int)
    for statement in @view frame.statements[at:end]
        statement isa Union{Core.GotoNode,Core.GotoIfNot,Core.ReturnNode} && break
        Meta.isexpr(statement, :call) || continue
        f = statement.args[1]
        f isa Core.SSAValue && (f = frame.statements[f.id])
        f isa GlobalRef && isdefined(f.mod, f.name) && (f = getglobal(f.mod, f.name))
        (f === throw || f === error) && return true
    end
    return false
end

function read_global(t::Tracer, scope::Module, name::Symbol)
    invokelatest(isdefined, scope, name) || return fail(t, UndefVarError(name, scope))
    invokelatest(isconst, scope, name) && return invokelatest(getglobal, scope, name)
    refuse(t, "reads the global variable `$name`; make that const, or pass it as an argument")
end

const IGNORED = (:meta, :inbounds, :loopinfo, :inline, :noinline, :purity, :code_coverage_effect, :aliasscope,
                 :popaliasscope)

function evaluate(t::Tracer, frame::Frame, state::State, x)
    if x isa Union{Core.SlotNumber,Core.SSAValue}
        place = x isa Core.SSAValue ? frame.slot_count + x.id : x.id
        value = state.values[place] = settle(t, state.values[place])
        return value isa Never ? refuse(t, "reads a variable that has no value") : value
    end
    x isa GlobalRef && return read_global(t, x.mod, x.name)
    x isa QuoteNode && return x.value
    x isa Core.EnterNode && refuse(t, "has a `try`")
    x isa Expr || return x
    x.head in IGNORED && return nothing
    x.head === :boundscheck && return t.checks_bounds
    x.head === :static_parameter && return frame.static_parameters[x.args[1]]
    x.head === :(=) && return state.values[x.args[1].id] = evaluate(t, frame, state, x.args[2])
    if x.head === :isdefined && Meta.isexpr(x.args[1], :static_parameter)
        return !(evaluate(t, frame, state, x.args[1]) isa TypeVar)
    end
    x.head === :foreigncall && refuse(t, "calls C or allocates memory")
    x.head in (:call, :new, :splatnew) || refuse(t, "has a `$(x.head)` expression")
    args = Any[evaluate(t, frame, state, arg) for arg in x.args]
    any(arg -> arg isa Never, args) && return Never()
    x.head === :call && return call(t, args)
    ismutabletype(args[1]) && refuse(t, "makes a mutable $(args[1])")
    return record(args[1], x.head === :new ? args[2:end] : fields_of(args[2]))
end

@specialize
