# Sorting. It is always stable, so `alg` changes nothing. Under `isless`, numbers and tuples of them become integer
# keys, which Tenon sorts by their digits. Any other `lt` is traced into a comparator.

"The elements of `payload`, in the order that `lt` gives to those of `keys` along `dim`."
struct Sorted <: Layout
    dims::Dims
    keys::Layout
    payload::Layout
    lt::Any
    is_reversed::Bool
    dim::Int
end

sort_rank(x::Base.IEEEFloat) = to_rank(x, typemax)
sort_rank(x::Bool) = x % UInt8
sort_rank(x::Integer) = x
sort_rank(x::Tuple) = map(sort_rank, x)

@nospecialize

has_ranks(type::Type) =
    type <: Tuple ? all(has_ranks, fieldtypes(type)) : type <: Union{Bool,Base.BitInteger64,Base.IEEEFloat}

function is_lexically_less(a::Vector{Value}, b::Vector{Value})
    is_less = compare(a[1], "LT", b[1])
    length(a) == 1 && return is_less
    return op("or", is_less, op("and", compare(a[1], "EQ", b[1]), is_lexically_less(a[2:end], b[2:end])))
end

function traced_comparison(lt, type::DataType, a::Vector{Value}, b::Vector{Value})
    t = Tracer(a[1].builder, Value[], Value[])
    is_less = trace(t, lt, from_leaves(type, a), from_leaves(type, b))
    isempty(t.failures) && type_of(is_less) === Bool || refuse(t, "sorts by an `lt` that may throw, or gives no Bool")
    return lift(t, is_less)
end

function elements(t::Tracer, x::Sorted)
    key, payload = concrete(t, elements(t, x.keys)), concrete(t, elements(t, x.payload))
    is_ranked = x.lt === isless && has_ranks(type_of(key))
    keys = leaves(t, is_ranked ? trace(t, sort_rank, key) : key)
    operands = Value[expanded(leaf, dims_of(x)) for leaf in [keys; leaves(t, payload)]]
    function comparator(parameters)
        a, b = parameters[1:2:2length(keys)], parameters[2:2:2length(keys)]
        x.is_reversed && ((a, b) = (b, a))
        return [is_ranked ? is_lexically_less(a, b) : traced_comparison(x.lt, type_of(key), a, b)]
    end
    sorted = with_region(comparator, Expected[(operand.type, Int[]) for operand in operands for _ in 1:2]) do region
        attributes = "dimension = $(axis(operands[1], x.dim)), is_stable = true"
        add_op(t.builder, "sort", operands, expected(operands), attributes, [region])
    end
    return from_leaves(type_of(payload), sorted[length(keys)+1:end])
end

# An ordering as `by`, `lt` and whether it is reversed.
dissect(::Base.ForwardOrdering) = (identity, isless, false)
dissect(order::Base.Lt) = (identity, order.lt, false)
dissect(order::Base.ReverseOrdering) = ((by, lt, is_reversed) = dissect(order.fwd); (by, lt, !is_reversed))
dissect(order::Base.By) = ((by, lt, is_reversed) = dissect(order.order); (by ∘ order.by, lt, is_reversed))

function lazily_sorted(x::AbstractArray, payload::AbstractArray; dims::Union{Nothing,Integer}=nothing, lt=isless,
                       by=identity, rev::Union{Nothing,Bool}=nothing, order::Base.Ordering=Base.Forward, alg=nothing,
                       scratch=nothing)
    isnothing(dims) && ndims(x) != 1 && throw(UndefKeywordError(:dims))
    dim = Int(something(dims, 1))
    dim in 1:ndims(x) || throw(ArgumentError("cannot sort along dimension $dim of an array that has $(ndims(x))"))
    key, less, is_reversed = dissect(Base.ord(lt, by, rev, order))
    return Lazy(size(x)) do inputs
        Sorted(size(x), layout(inputs, lazily(key, x)), layout(inputs, payload), less, is_reversed, dim)
    end
end

@specialize

linear_positions(x::AbstractArray) = Lazy(_ -> Rearranged(Int, size(x), Span((length(x),), 1, 1), ()), size(x))

for X in (OnDevice, DeviceVector)
    @eval begin
        Base.sort(x::$X; options...) = dense(lazily_sorted(x, x; options...))
        Base.sort!(x::$X; options...) = x .= lazily_sorted(x, x; options...)
    end
end

Base.sortperm(x::OnDevice; options...) = dense(lazily_sorted(x, linear_positions(x); options...))

function Base.sortperm!(to::TenonArray{<:Integer}, x::OnDevice; initialized::Bool=false, options...)
    axes(to) == axes(x) || throw(ArgumentError("the indices have the size $(size(to)), and the array $(size(x))"))
    return to .= lazily_sorted(x, linear_positions(x); options...)
end

const Ranks = Union{Integer,OrdinalRange}
picked(x::AbstractVector, k::Ranks) = k isa Integer ? (checkbounds(x, k); element(x, Int(k))) : x[k]

Base.partialsort(x::DeviceVector, k::Ranks; options...) = picked(sort(x; options...), k)
Base.partialsort!(x::DeviceVector, k::Ranks; options...) = picked(sort!(x; options...), k)
Base.partialsortperm(x::DeviceVector, k::Ranks; options...) = picked(sortperm(x; options...), k)

function Base.issorted(x::OnDevice, order::Base.Ordering)
    length(x) < 2 && return true
    return mapreduce((a, b) -> !Base.lt(order, b, a), &, view(x, 1:length(x)-1), view(x, 2:length(x)); init=true)
end

for (search, test) in (:searchsortedfirst => :(v -> Base.lt(order, v, key)),
                       :searchsortedlast => :(v -> !Base.lt(order, key, v)))
    @eval Base.$search(x::DeviceVector, key, order::Base.Ordering) = count($test, x) + $(search === :searchsortedfirst)
end

Base.searchsorted(x::DeviceVector, key, order::Base.Ordering) =
    searchsortedfirst(x, key, order):searchsortedlast(x, key, order)

# The positions where each value first appears, in no order.
function first_appearances(x::TenonVector)
    order = sortperm(x; by=v -> v isa Complex ? reim(v) : v)
    sorted = x[order]
    return order[(eachindex(x) .== 1) .| .!isequal.(sorted, circshift(sorted, 1))]
end

Base.unique(x::TenonArray) = isempty(x) ? similar(x, 0) : x[sort!(first_appearances(vec(x)))]
Base.allunique(x::TenonArray) = isempty(x) || length(first_appearances(vec(x))) == length(x)
Base.isperm(x::DeviceVector) = mapreduce(==, &, sort(x), eachindex(x); init=true)
Base.permute!(x::DeviceVector, order::AbstractVector) = copyto!(x, x[order])
Base.invperm(x::DeviceVector) = (require(isperm(x), ArgumentError("argument is not a permutation")); sortperm(x))
