# Whole functions as one program. The function is called once, on a deep copy of its arguments whose arrays are
# placeholders. Each real call then runs the program, and gives a deep copy of that first result with real arrays in it.

"All that can be reached from a value. Two that have the same `facts` differ only in what their storages hold."
struct Survey
    facts::Vector{Any}
    objects::Vector{Any} # the mutable ones, storages included
    positions::IdDict{Any,Int}
end

@nospecialize

survey(x) = survey!(Survey([], [], IdDict()), x)

function survey!(s::Survey, x)
    if isbits(x) || x isa Union{Type,Symbol,String,Module}
        push!(s.facts, x)
        return s
    end
    push!(s.facts, typeof(x))
    if ismutable(x)
        push!(s.facts, get(s.positions, x, 0))
        haskey(s.positions, x) && return s
        s.positions[x] = length(push!(s.objects, x))
    end
    if x isa Storage
        push!(s.facts, x.type, x.length, x.device)
    elseif x isa Union{Array,Memory}
        push!(s.facts, size(x))
        foreach(i -> survey!(s, isassigned(x, i) ? x[i] : undef), eachindex(x))
    elseif x isa Union{Dict,IdDict}
        push!(s.facts, length(x))
        foreach(pair -> survey!(s, pair), x)
    else
        for i in 1:nfields(x)
            survey!(s, isdefined(x, i) ? getfield(x, i) : undef)
        end
    end
    return s
end

storages(s::Survey) = Storage[x for x in s.objects if x isa Storage]

function are_identical(a::Vector{Any}, b::Vector{Any})
    length(a) == length(b) || return false
    for i in eachindex(a)
        a[i] === b[i] || return false
    end
    return true
end

"A function, compiled for arguments that have these `facts`."
struct Variant
    facts::Vector{Any}
    stand_ins::Vector{Any} # for the arguments' objects
    device::Int
    executable::Executable
    exceptions::Vector{Exception}
    captured::Vector{Storage} # the parameters that follow the arguments'
    updated::Vector{Int}      # positions among all the parameters
    made::Vector{Storage}     # placeholders in `result`
    shared::Vector{Storage}   # real storages in it
    result::Any
end

function record_call(tape::Tape, (f, args, keywords)::Tuple)
    try
        return task_local_storage(:tenon_tape, tape) do
            task_local_storage(() -> f(args...; keywords...), :tenon_device, tape.device)
        end
    catch exception
        exception isa TypeError && exception.got isa Scalar || rethrow()
        throw(TraceError("needs the value of a number on the device; use `ifelse` or `Tenon.@trace while`", []))
    end
end

function Variant(call::Tuple, given::Survey)
    arguments = storages(given)
    tape = Tape(device=isempty(arguments) ? device() : arguments[1].device)
    check_devices(arguments, tape.device)
    copies = IdDict{Any,Any}(x => placeholder(x.type, x.length, x.device) for x in arguments)
    foreach(x -> add_parameter!(tape, copies[x]), arguments)
    stand_in = Base.deepcopy_internal(call, copies)
    before = survey(stand_in)
    result = record_call(tape, stand_in)
    after = survey(stand_in)
    are_identical(before.facts, after.facts) && are_identical(before.objects, after.objects) ||
        throw(TraceError("changes an argument other than by writing to its arrays; return the new value instead", []))

    updated, returned = findall(x -> tape.versions[x] > 0, tape.parameters), storages(survey(result))
    made = filter(x -> is_placeholder(x) && !(x in tape.parameters), returned)
    foreach(x -> version!(tape, x), made)
    text, exceptions = write_tape(tape, tape.parameters[updated], made)
    return Variant(given.facts, Any[get(copies, x, x) for x in given.objects], tape.device,
                   find_executable(text, tape.device), exceptions, tape.parameters[length(arguments)+1:end], updated,
                   made, filter(!is_placeholder, returned), result)
end

fetched(x) = x isa Scalar ? fetch(x) : x isa Union{Tuple,NamedTuple} ? map(fetched, x) : x

function run_variant(v::Variant, given::Survey)
    arguments = append!(storages(given), v.captured)
    for (i, storage) in enumerate(v.captured)
        position = length(arguments) - length(v.captured) + i
        if haskey(given.positions, storage) && any(j -> j == position || arguments[j] === storage, v.updated)
            throw(ArgumentError("the compiled function writes to an array that is both an argument and a global"))
        end
    end
    made = Storage[Storage(x.type, x.length, v.device) for x in v.made]
    execute(v.executable, v.device, arguments, append!(arguments[v.updated], made), v.exceptions)
    isbits(v.result) && return v.result
    real = IdDict{Any,Any}()
    for (from, to) in ((v.stand_ins, given.objects), (v.made, made), (v.shared, v.shared)), i in eachindex(from)
        real[from[i]] = to[i]
    end
    return fetched(Base.deepcopy_internal(v.result, real))
end

const MAX_VARIANTS = 64

"What `@compile` gives."
struct Compiled <: Function
    f::Any
    variants::Vector{Variant}
    lock::ReentrantLock
end

function find_variant(c::Compiled, call::Tuple, given::Survey)
    @lock c.lock begin
        known = findlast(v -> are_identical(v.facts, given.facts), c.variants)
        isnothing(known) || return c.variants[known]
        length(c.variants) >= MAX_VARIANTS && popfirst!(c.variants)
        return last(push!(c.variants, Variant(call, given)))
    end
end

function (c::Compiled)(args...; keywords...)
    is_recording() && return c.f(args...; keywords...)
    call = (c.f, args, NamedTuple(keywords))
    given = survey(call)
    return run_variant(find_variant(c, call, given), given)
end

"`compile(f, args...; keywords...)` is `@compile f(args...; keywords...)`."
function compile(f, args...; keywords...)
    c, call = Compiled(f, [], ReentrantLock()), (f, args, NamedTuple(keywords))
    is_recording() || find_variant(c, call, survey(call))
    return c
end

@specialize

# To a function that captures one, it is as plain a constant as any other function.
survey!(s::Survey, c::Compiled) = survey!(s, c.f)
Base.deepcopy_internal(c::Compiled, seen::IdDict) = Compiled(Base.deepcopy_internal(c.f, seen), [], ReentrantLock())

Base.show(io::IO, c::Compiled) = print(io, "Tenon.Compiled(", c.f, ")")
Base.show(io::IO, ::MIME"text/plain", c::Compiled) = show(io, c)

"""
    compiled = @compile f(args...)

Compiles all that `f` does with arrays into one program, without running it. `compiled(args...)` then runs that.

Arrays and `Scalar`s among the arguments may hold other values at each call. Anything else is a constant, so a call with
another number, or an array of another size, compiles again. What `f` does on the host happens only while
it is compiled.
"""
macro compile(call)
    Meta.isexpr(call, :call) || throw(ArgumentError("@compile needs a call, as in `@compile f(x, y)`"))
    keywords = filter(arg -> Meta.isexpr(arg, :parameters), call.args)
    return esc(Expr(:call, compile, keywords..., filter(arg -> !Meta.isexpr(arg, :parameters), call.args)...))
end
