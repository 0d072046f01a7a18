# Reductions and scans. The usual operators become Tenon's own ops. Any other is applied to neighbours, in rounds, which
# needs no identity and keeps the order, so it only has to be associative, as in Base.

"`init` is nothing, or a layout that comes before the rest."
struct Reduction <: Layout
    dims::Dims
    operator::Any
    source::Layout
    init::Union{Nothing,Layout}
end

struct Scan <: Layout
    dims::Dims
    operator::Any
    source::Layout
    init::Union{Nothing,Layout}
    dim::Int
end

# Integers that order floats as min or max does: -0.0 is below 0.0, and NaN is the `extreme`.
flip(n::Signed) = ifelse(n < 0, n ⊻ typemax(n), n)
to_rank(x, extreme) = (n = reinterpret(Signed, x); ifelse(isnan(x), extreme(n), flip(n)))
from_rank(::Type{T}, n) where {T} = reinterpret(T, flip(n))

@nospecialize

# The op and the identity that do an operator's work on each leaf of a type, or nothing.
function native_combiner(operator, type)
    is_sum = operator === (+) || operator === Base.add_sum || operator === Base.FastMath.add_fast
    is_sum && type <: Complex && return native_combiner(+, real(type))
    type <: Union{Bool,Base.BitInteger64,Base.IEEEFloat} || return nothing
    is_sum && return "add", zero(type)
    (operator === (*) || operator === Base.mul_prod) && return "multiply", one(type)
    (operator === max || operator === Base.FastMath.max_fast) && return "maximum", typemin(type)
    (operator === min || operator === Base.FastMath.min_fast) && return "minimum", typemax(type)
    operator === (&) && return "and", ~zero(type)
    operator === (|) && return "or", zero(type)
    operator === xor && return "xor", zero(type)
    return nothing
end

# Combines the source's elements, as the type of a total. `natively(leaf, op, identity)` does so with an op of Tenon's,
# and otherwise `in_rounds(leaves, pair)` does, where `pair` applies the operator to two slices of the leaves.
function combine(t::Tracer, x::Union{Reduction,Scan}, natively, in_rounds)
    operator, init = traced(t, x.operator), isnothing(x.init) ? nothing : elements(t, x.init)
    terms = concrete(t, trace(t, Base.reduce_first, operator, concrete(t, elements(t, x.source))))
    trial = Tracer(t.builder, t.parameters, t.words) # whose exceptions do not count
    type = type_of(concrete(trial, trace(trial, operator, isnothing(x.init) ? terms : init, terms)))
    terms = trace(t, convert, type, terms)
    is_ranked = type <: Base.IEEEFloat && (operator === max || operator === min)
    is_ranked && (terms = trace(t, to_rank, terms, operator === max ? typemax : typemin))
    combiner, dims = native_combiner(operator, type_of(terms)), dims_of(x.source)
    function pair(parts, dim, left, right)
        a, b = ([sliced(part, dim, range) for part in parts] for range in (left, right))
        total = trace(t, convert, type, trace(t, operator, from_leaves(type, a), from_leaves(type, b)))
        return [expanded(leaf, a[1].dims) for leaf in leaves(t, total)]
    end
    parts = [expanded(leaf, dims) for leaf in leaves(t, terms)]
    parts = isnothing(combiner) ? in_rounds(parts, pair) : natively.(parts, combiner[1], Ref(lift(t, combiner[2])))
    totals = from_leaves(type_of(terms), parts)
    is_ranked && (totals = trace(t, from_rank, type, totals))
    return isnothing(x.init) ? totals : trace(t, operator, init, totals)
end

function elements(t::Tracer, x::Reduction)
    dims = [d for (d, n) in enumerate(x.source.dims) if n != get(x.dims, d, 1)]
    function in_rounds(parts, pair)
        order, n = [setdiff(eachindex(x.source.dims), dims); dims], prod(x.source.dims) ÷ prod(x.dims)
        parts = [reshaped(permuted(part, order), [prod(x.dims), n]) for part in parts]
        while n > 1
            paired = pair(parts, 2, 1:2:n-1, 2:2:n)
            parts = iseven(n) ? paired : [joined([new, sliced(old, 2, n:n)], 2) for (new, old) in zip(paired, parts)]
            n = cld(n, 2)
        end
        return [reshaped(part, dims_of(x)) for part in parts]
    end
    return combine(t, x, (leaf, op, identity) -> reshaped(reduced(leaf, op, identity, dims), dims_of(x)), in_rounds)
end

function elements(t::Tracer, x::Scan)
    function in_rounds(parts, pair)
        n, lag = x.dims[x.dim], 1
        while lag < n
            paired = pair(parts, x.dim, 1:n-lag, lag+1:n)
            parts = [joined([sliced(old, x.dim, 1:lag), new], x.dim) for (new, old) in zip(paired, parts)]
            lag *= 2
        end
        return parts
    end
    return combine(t, x, (leaf, op, identity) -> scanned(leaf, op, identity, x.dim), in_rounds)
end

@specialize

const Reducible = Union{OnDevice,Broadcasted{<:Style}}
const NO_INIT = Base._InitialValue()

mapped(inputs, f, x) = Mapped(map(length, axes(x)), describe(inputs, f), (layout(inputs, x),))
initial(inputs, init) = init === NO_INIT ? nothing : single(inputs, init)

kept_size(x, dims) = dims isa Colon ? () : map(length, Base.reduced_indices(axes(x), dims))

# A reduction of an array that is not empty, as an operand of a larger program.
function lazily_reduced(operator, x, dims=:)
    kept = kept_size(x, dims)
    return Lazy(inputs -> Reduction(kept, describe(inputs, operator), layout(inputs, x), nothing), kept)
end

# Base knows what an empty reduction gives, and which have no answer.
function reduce_empty(f, operator, x, dims, init)
    stand_in = Array{x isa Broadcasted ? eltype(dense(x)) : eltype(x)}(undef, size(x))
    result = mapreduce(f, operator, stand_in; dims, init)
    return dims isa Colon ? result : upload(result, x isa Broadcasted ? device() : device(x))
end

function reduce_on_device(f, operator, x, dims, init)
    0 in size(x) && return reduce_empty(f, operator, x, dims, init)
    kept = kept_size(x, dims)
    source = inputs -> Reduction(kept, describe(inputs, operator), mapped(inputs, f, x), initial(inputs, init))
    dims isa Colon && return to_host(source)
    init === NO_INIT && return materialize(source)
    return assign!(source, similar(x, typeof(init), kept))
end

Base.mapreduce(f, operator, x::Reducible; dims=:, init=NO_INIT) = reduce_on_device(f, operator, x, dims, init)
Base.mapreduce(f, operator, x::OnDevice, y::AbstractArray, rest::AbstractArray...; dims=:, init=NO_INIT) =
    reduce_on_device(identity, operator, zipped(f, x, y, rest...), dims, init)

function Base.mapreducedim!(f, operator, to::OnDevice, x::Reducible)
    Base.check_reducedims(to, x)
    0 in size(x) && return to
    return assign!(to) do inputs
        Reduction(size(to), describe(inputs, operator), mapped(inputs, f, x), layout(inputs, to))
    end
end

as_bool(f) = x -> f(x)::Bool

Base._any(f, x::OnDevice, ::Colon) = mapreduce(as_bool(f), |, x; init=false)
Base._all(f, x::OnDevice, ::Colon) = mapreduce(as_bool(f), &, x; init=true)
Base._count(f, x::OnDevice, ::Colon, init) = mapreduce(as_bool(f), Base.add_sum, x; init)
Base.in(value, x::OnDevice) = any(==(value), x)

# An array on the host is uploaded to be compared.
together(x, y) = is_on_device(x) ? (x, upload(y, device(x))) : (upload(x, device(y)), y)
are_alike(f, x, y) = size(x) == size(y) && mapreduce(identity, &, lazily(f, together(x, y)...); init=true)

const PAIRINGS = ((OnDevice, OnDevice), (OnDevice, Array), (Array, OnDevice))

for (X, Y) in PAIRINGS
    @eval Base.:(==)(x::$X, y::$Y) = are_alike(==, x, y)
    @eval Base.isequal(x::$X, y::$Y) = are_alike(isequal, x, y)
end

Base.allequal(x::OnDevice) = isempty(x) || are_alike(isequal, view(x, 1:length(x)-1), view(x, 2:length(x)))
Base.hash(x::OnDevice, seed::UInt) = hash(collect(x), seed)

# Searches.

for (find, is_beaten) in (:findmax => isless, :findmin => Base.isgreater)
    @eval Base.$(Symbol(:_, find))(f, x::OnDevice, dims::Colon) = search(f, $is_beaten, x, dims)
    @eval Base.$(Symbol(:_, find))(f, x::OnDevice, dims) = search(f, $is_beaten, x, dims)
end

function search(f, is_beaten, x, dims)
    isempty(x) && throw(ArgumentError("cannot search an empty array"))
    better(a, b) = ifelse(is_beaten(a[1], b[1]), b, a)
    candidates = zipped((value, key) -> (f(value), key), x, keys(x))
    dims isa Colon && return mapreduce(identity, better, candidates)
    kept = kept_size(x, dims)
    return map((first, last)) do part
        materialize(inputs -> Mapped(kept, part, (Reduction(kept, better, layout(inputs, candidates), nothing),)))
    end
end

for (find, operator, none) in ((:findfirst, min, typemax(Int)), (:findlast, max, 0))
    @eval function Base.$find(f::Function, x::TenonArray)
        i = mapreduce((value, i) -> ifelse(f(value), i, $none), $operator, vec(x), 1:length(x); init=$none)
        return i == $none ? nothing : keys(x)[i]
    end
    @eval Base.$find(x::TenonArray) = $find(identity, x)
end

for (find, whole, rest) in ((:findnext, :findfirst, :(start:length(x))), (:findprev, :findlast, :(1:start)))
    @eval function Base.$find(f::Function, x::TenonVector, start::Integer)
        i = $whole(f, x[$rest])
        return isnothing(i) ? nothing : $rest[i]
    end
    @eval Base.$find(x::TenonVector, start::Integer) = $find(identity, x, start)
end

Base.argmax(f, x::OnDevice) = element(x, findmax(f, vec(x))[2])
Base.argmin(f, x::OnDevice) = element(x, findmin(f, vec(x))[2])

# Scans.

function Base.accumulate!(operator, to::OnDevice, x::OnDevice; dims=nothing, init=NO_INIT)
    isnothing(dims) && ndims(x) != 1 && throw(ArgumentError("dims must be given for an array that is not a vector"))
    dim = something(dims, 1)
    dim > 0 || throw(ArgumentError("dims must be positive"))
    axes(to) == axes(x) || throw(DimensionMismatch("cannot accumulate an array of size $(size(x)) into $(size(to))"))
    dim > ndims(x) && return copyto!(to, x)
    return assign!(to) do inputs
        Scan(size(x), describe(inputs, operator), layout(inputs, x), initial(inputs, init), dim)
    end
end

function Base.accumulate(operator, x::TenonArray; dims=nothing, options...)
    isnothing(dims) && ndims(x) != 1 && return reshape(accumulate(operator, vec(x); options...), size(x))
    return @invoke accumulate(operator, x::Any; dims, options...)
end

Base.cumsum!(to::TenonArray, x::TenonVector; dims::Integer=1) = accumulate!(Base.add_sum, to, x; dims)
