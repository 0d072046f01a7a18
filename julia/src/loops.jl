# Writes a tape as one program, and finds its loops again.
#
# Julia's own loop leaves the same steps on the tape again and again. Each trip makes as many versions as the last, so
# an input either is the same version on every trip or moves on by that stride. Such a run becomes a `while`, whose
# state is the moving versions that a trip takes from those before it. Scalars may differ freely from trip to trip.

const MIN_TRIPS = 6       # fewer stay unrolled, where they can fuse
const MAX_LAG_TRIPS = 4   # between the making of a version and its last use
const MAX_CANDIDATES = 16 # periods that are tried from each step

"The region that is being written. It runs once for each of `shifts`, which says where that turn's words lie."
struct Scope
    tape::Tape
    exceptions::Vector{Exception}
    builder::Handle
    values::Dict{Any,Value} # by version; and the number of the :turn, and of the first :failure so far
    shifts::Vector{Int}
end

"`trips` runs of `period` steps. `state` has versions as the first trip sees them."
struct Repetition
    period::Int
    trips::Int
    stride::Int
    state::Vector{Int}
end

function repeats(first::Step, second::Step, step::Step, trip::Int, stride::Int)
    step.action === first.action === second.action || return false
    return all(zip(first.inputs, second.inputs, step.inputs)) do (a, b, version)
        (b == a || b == a + stride) && version == a + trip * (b - a)
    end
end

# `last_uses` has the position of the last step that reads each version.
function find_repetition(steps::Vector{Step}, start::Int, period::Int, last_uses::Dict{Int,Int})
    trip(i) = view(steps, start+i*period:start+(i+1)*period-1)
    base, stride = steps[start].outputs.start, steps[start+period].outputs.start - steps[start].outputs.start
    outliving(i, limit) = (v for step in trip(i) for v in step.outputs if get(last_uses, v, 0) >= limit)
    trips = 0
    while start + (trips + 1) * period - 1 <= length(steps) &&
          all(alike -> repeats(alike..., trips, stride), zip(trip(0), trip(1), trip(trips))) &&
          isempty(outliving(trips, start + (trips + 1 + MAX_LAG_TRIPS) * period))
        trips += 1
    end
    trips < MIN_TRIPS && return nothing

    pairs = [pair for (a, b) in zip(trip(0), trip(1)) for pair in zip(a.inputs, b.inputs)]
    state = unique(Int[v for (a, b) in pairs if a != b for v in a:stride:base-1])
    fixed = Int[a for (a, b) in pairs if a == b]
    all(<(base), fixed) && isdisjoint(fixed, state) && all(>=(base - MAX_LAG_TRIPS * stride), state) || return nothing
    # Only the state leaves the loop, so the last trips stay outside it if more of them is needed.
    for n in trips:-1:MIN_TRIPS
        needed = (version for i in n-MAX_LAG_TRIPS:n-1 for version in outliving(i, start + n * period))
        all(version -> version - n * stride in state, needed) && return Repetition(period, n, stride, state)
    end
    return nothing
end

function find_repetition(steps::Vector{Step}, start::Int, last_uses::Dict{Int,Int})
    periods = (p for p in 1:(length(steps)-start+1)÷MIN_TRIPS if steps[start+p].action === steps[start].action)
    for period in Iterators.take(periods, MAX_CANDIDATES)
        found = find_repetition(steps, start, period, last_uses)
        isnothing(found) || return found
    end
    return nothing
end

# `wanted` has the versions that are needed afterwards.
function write_steps!(scope::Scope, steps::Vector{Step}, wanted::Vector{Int})
    last_uses = Dict{Int,Int}(version => i for (i, step) in enumerate(steps) for version in step.inputs)
    foreach(version -> last_uses[version] = typemax(Int), wanted)
    at = 1
    while at <= length(steps)
        step, found = steps[at], find_repetition(steps, at, last_uses)
        if isnothing(found)
            results = step.action isa Loop ? write_loop!(scope, step.action, nothing) : write_launch!(scope, step)
            merge!(scope.values, Dict(zip(step.outputs, results)))
            at += 1
        else
            (; period, trips, stride, state) = found
            shifts = (0:trips-1) .* (steps[at+period].words.start - step.words.start)
            results = write_loop!(scope, Loop(steps[at:at+period-1], state, state .+ stride), collect(shifts))
            merge!(scope.values, Dict(zip(state .+ trips * stride, results)))
            at += trips * period
        end
    end
end

# A constant, a multiple of the turn, or an entry of a table.
function write_word(scope::Scope, position::Int)
    words, turn = scope.tape.words[position .+ scope.shifts], scope.values[:turn]
    first = constant(scope.builder, words[1])
    allequal(words) && return first
    steps = diff(words)
    allequal(steps) && return op("add", first, op("multiply", cast(turn, UInt64), like(first, steps[1])))
    table = constant(scope.builder, UInt64, [length(words)], words)
    return reshaped(op("dynamic_slice", table, turn; attributes="slice_sizes = [1]"), Int[])
end

function write_launch!(scope::Scope, step::Step)
    words = Value[write_word(scope, position) for position in step.words]
    t = Tracer(scope.builder, Value[scope.values[version] for version in step.inputs], words)
    results = build_results(t, step.action.build, step.action.args)
    if !isempty(t.failures)
        so_far, own = scope.values[:failure], first_failure(t, length(scope.exceptions))
        scope.values[:failure] = select(has_no_failure(so_far), own, so_far)
        append!(scope.exceptions, last.(t.failures))
    end
    return Value[flattened(x) for (_, x) in results]
end

has_no_failure(failure::Value) = compare(failure, "EQ", like(failure, NO_FAILURE))

# Gives the last state. The loop has a trip for each of `shifts`, or if that is nothing, goes by its own condition.
function write_loop!(scope::Scope, loop::Loop, shifts::Union{Nothing,Vector{Int}})
    keys = Any[:trip; :turn; :failure; loop.state; setdiff(free_versions(loop.steps), loop.state)]
    start = Value[key === :trip ? constant(scope.builder, 0) : scope.values[key] for key in keys]
    function condition(parameters)
        trip, _, failure = parameters
        isnothing(shifts) || return [compare(trip, "LT", like(trip, length(shifts)))]
        return [reshaped(op("and", parameters[4], has_no_failure(failure)), Int[])]
    end
    function body(parameters)
        trip, turn = parameters
        inner = Scope(scope.tape, scope.exceptions, trip.builder, Dict(zip(keys, parameters)),
                      isnothing(shifts) ? scope.shifts : vec(shifts .+ scope.shifts'))
        isnothing(shifts) || (inner.values[:turn] = op("add", op("multiply", turn, like(turn, length(shifts))), trip))
        write_steps!(inner, loop.steps, loop.next)
        next = Value[inner.values[key] for key in Any[:failure; loop.next]]
        return Value[op("add", trip, like(trip, 1)); turn; next; parameters[length(next)+3:end]]
    end
    results = with_region(condition, expected(start)) do first
        with_region(body, expected(start)) do second
            add_op(scope.builder, "while", start, expected(start), "", [first, second])
        end
    end
    scope.values[:failure] = results[3]
    return results[3 .+ eachindex(loop.state)]
end

# The text and the exceptions of a program that gives the latest versions of `updated`, which are donated, and `made`.
function write_tape(tape::Tape, updated::Vector{Storage}, made::Vector{Storage})
    return with_builder() do builder
        scope = Scope(tape, [], builder, Dict(), [0])
        for (i, storage) in enumerate(tape.parameters)
            scope.values[-i] = parameter(builder, storage.type, [storage.length]; is_donated=storage in updated)
        end
        scope.values[:turn], scope.values[:failure] = constant(builder, 0), flattened(constant(builder, NO_FAILURE))
        wanted = Int[tape.versions[storage] for storage in [updated; made]]
        write_steps!(scope, tape.steps, wanted)
        results = Value[scope.values[version] for version in wanted]
        isempty(scope.exceptions) || push!(results, scope.values[:failure])
        finish(builder, results), scope.exceptions
    end
end
