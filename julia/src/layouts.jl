# Layouts describe an operation's operands: all that its program depends on, and nothing else. They are immutable trees,
# equal under `===`, so one is the key of a program and also all that the program is built from. Buffers and the values
# of scalars go into Inputs instead, and become its arguments.
#
# `elements` gives a layout's typical element, whose leaves are tensors that broadcast to its `dims`. Data that only
# moves stays packed, as it is in memory: `load` and `store` deal in one tensor, whose first dimension is the leaves.

struct Inputs
    storages::Vector{Storage}
    words::Vector{UInt64}
end

Inputs() = Inputs([], [])

abstract type Layout end

"The scalar at `place` among the words."
struct Word
    type::DataType
    place::Int
end

"A struct or tuple with scalars or arrays in it, such as a closure."
struct Composite
    type::DataType
    fields::Tuple
end

"A scalar, as an array with no dimensions."
struct Single <: Layout
    value::Any
    dims::Tuple{}
end

"A whole buffer."
struct Dense <: Layout
    type::DataType
    dims::Dims
    place::Int
end

"Its parent, permuted by `order` and then reshaped."
struct Rearranged <: Layout
    type::DataType
    dims::Dims
    parent::Layout
    order::Dims
end

"The bytes of its parent, as another type."
struct Recast <: Layout
    type::DataType
    dims::Dims
    parent::Layout
end

"Its parent, reshaped to `extents` and then indexed."
struct View <: Layout
    type::DataType
    dims::Dims
    parent::Layout
    extents::Dims
    indices::Tuple
end

"A range of indices. Only `first` is an argument, so one program serves every column of a matrix."
struct Span <: Layout
    dims::Dims{1}
    first::Union{Int,Word}
    step::Int
end

"A function of other layouts' elements."
struct Mapped <: Layout
    dims::Dims
    f::Any
    args::Tuple
end

"A function of whole tensors, which adds ops to a builder. What it captures is part of the program."
struct Applied <: Layout
    dims::Dims
    f::Any
    args::Tuple
end

"Any other array, such as a range, whose own `getindex` is traced."
struct Computed <: Layout
    dims::Dims
    array::Any
end

"The layouts that only move data."
const Moved = Union{Dense,Rearranged,Recast,View}

@nospecialize

dims_of(x::Layout) = Int[x.dims...]

# Describing. What is neither a Word, a Composite nor a layout is a constant.

function describe(inputs::Inputs, x)
    type = typeof(x)
    is_machine_type(type) && return Word(type, length(push!(inputs.words, to_word(x))))
    x isa TenonArray && return Composite(type, (layout(inputs, x), x.dims))
    x isa Scalar && return Single(layout(inputs, x.array), ())
    (x isa Union{Type,Symbol,String,Module} || Base.issingletontype(type)) && return x
    if isprimitivetype(type) || ismutable(x) && !(x isa Base.RefValue)
        advice = x isa Union{Array,BitArray} ? "; make it a TenonArray" :
                 x isa Core.Box ? ", which holds a captured variable that is assigned twice; bind it with `let`" : ""
        throw(TraceError("is given a $type$advice", []))
    end
    fields = Any[isdefined(x, i) ? describe(inputs, getfield(x, i)) : nothing for i in 1:nfields(x)]
    return Composite(type, Tuple(fields))
end

single(inputs::Inputs, x) = Single(describe(inputs, x), ())

function layout(inputs::Inputs, x::TenonArray)
    place = @something findfirst(==(x.storage), inputs.storages) length(push!(inputs.storages, x.storage))
    type = x.storage.type
    (type === eltype(x) || type === element_parts(eltype(x))[1]) && return Dense(eltype(x), size(x), place)
    return Recast(eltype(x), size(x), Dense(type, (x.storage.length,), place))
end

layout(inputs::Inputs, x::Base.ReinterpretArray) = Recast(eltype(x), size(x), layout(inputs, parent(x)))

rearranged(inputs::Inputs, x, order) = Rearranged(eltype(x), size(x), layout(inputs, parent(x)), order)
layout(inputs::Inputs, x::Base.ReshapedArray) = rearranged(inputs, x, ())
layout(inputs::Inputs, x::PermutedDimsArray) = rearranged(inputs, x, typeof(x).parameters[3])

function layout(inputs::Inputs, x::Union{Adjoint,Transpose})
    moved = rearranged(inputs, x, ndims(parent(x)) == 2 ? (2, 1) : ())
    return eltype(x) <: Real ? moved : Mapped(size(x), x isa Adjoint ? adjoint : transpose, (moved,))
end

layout(inputs::Inputs, x::SubArray) = view_layout(inputs, parent(x), x.indices)
layout(inputs::Inputs, x::AbstractArray) = (Base.require_one_based_indexing(x); Computed(size(x), describe(inputs, x)))
layout(inputs::Inputs, x::Tuple) = Computed((length(x),), describe(inputs, x))
layout(inputs::Inputs, x::Ref) = single(inputs, x[])
layout(inputs::Inputs, x) = single(inputs, x)

layouts(inputs::Inputs, xs::Tuple) = Tuple(Any[layout(inputs, x) for x in xs])

function layout(inputs::Inputs, x::Broadcasted)
    return Mapped(map(length, axes(x)), describe(inputs, x.f), layouts(inputs, x.args))
end

typed(index::AbstractArray) =
    isbitstype(eltype(index)) ? index : isempty(index) ? similar(index, Int) : identity.(index)

# The indices are as `to_indices` leaves them, and within bounds.
function view_layout(inputs::Inputs, x, indices::Tuple)
    indices = Base.ensure_indexable(indices)
    rank = length(Base.index_ndims(indices...))
    extents = rank == 1 ? (length(x),) : ntuple(d -> size(x, d), rank)
    parent = layout(inputs, x)
    described = map(indices) do index
        index isa Base.Slice && return Span(size(index), 1, 1)
        index isa Union{Integer,OrdinalRange{<:Integer}} || return layout(inputs, upload(typed(index), device(inputs)))
        Span((length(index),), describe(inputs, Int(first(index))), length(index) > 1 ? step(index) : 1)
    end
    return View(eltype(x), map(length, Base.index_shape(indices...)), parent, extents, described)
end

device(inputs::Inputs) = isempty(inputs.storages) ? device() : inputs.storages[1].device

# Reading.

function traced(t::Tracer, x)
    x isa Word && return from_word(t.words[x.place], x.type)
    x isa Single && return elements(t, x.value::Layout)
    x isa Composite && return Record(x.type, Any[traced(t, field) for field in x.fields])
    return x
end

function unpack(type::DataType, packed::Value)
    return from_leaves(type, [reshaped(sliced(packed, 1, i:i), packed.dims[2:end]) for i in 1:packed.dims[1]])
end

function pack(t::Tracer, x, dims::Vector{Int})
    parts = [reshaped(expanded(leaf, dims), [1; dims]) for leaf in leaves(t, x)]
    return length(parts) == 1 ? parts[1] : joined(parts, 1)
end

repacked(packed::Value, dims) = reshaped(packed, Int[packed.dims[1], dims...])
as_columns(packed::Value) = repacked(packed, prod(packed.dims[2:end]))
counting(t::Tracer, count::Int, dim::Int) = op("add", iota(t.builder, count, dim), lift(t, 1))

elements(t::Tracer, x::Moved) = unpack(x.type, load(t, x))
elements(t::Tracer, x::Single) = traced(t, x.value)
elements(t::Tracer, x::Mapped) = call(t, Any[traced(t, x.f); Any[elements(t, arg) for arg in x.args]])

elements(t::Tracer, x::Applied) = from_tensor(x.f((tensor(t, arg) for arg in x.args)...))

# All the elements as one value, which may be complex, and the converse.
function tensor(t::Tracer, x::Layout)
    typical = concrete(t, elements(t, x))
    type = type_of(typical)
    haskey(DTYPES, type) || throw(ArgumentError("this operation does not take arrays of $type"))
    parts = [expanded(leaf, dims_of(x)) for leaf in leaves(t, typical)]
    return type <: Complex ? op("complex", parts...; type) : only(parts)
end

from_tensor(x::Value) =
    x.type <: Complex ? Record(x.type, Any[op(part, x; type=real(x.type)) for part in ("real", "imag")]) : x

function elements(t::Tracer, x::Span)
    return op("add", lift(t, traced(t, x.first)), op("multiply", iota(t.builder, x.dims[1]), lift(t, x.step)))
end

function elements(t::Tracer, x::Computed)
    t.checks_bounds = false
    element = trace(t, getindex, traced(t, x.array), (counting(t, n, d) for (d, n) in enumerate(x.dims))...)
    t.checks_bounds = true
    return element
end

load(t::Tracer, x::Layout) = pack(t, elements(t, x), dims_of(x))
load(t::Tracer, x::Dense) = reshaped(t.parameters[x.place], [element_parts(x.type)[2]; dims_of(x)])

load(t::Tracer, x::Recast) = packed_as(x, load(t, x.parent))

function packed_as(x::Layout, bytes::Value)
    part, count = element_parts(x.type)
    return reshaped(recast(bytes, part), [count; dims_of(x)])
end

function load(t::Tracer, x::Rearranged)
    packed = load(t, x.parent)
    return repacked(isempty(x.order) ? packed : permuted(packed, Int[1, (x.order .+ 1)...]), x.dims)
end

function load(t::Tracer, x::View)
    packed = repacked(load(t, x.parent), x.extents)
    if 0 in x.dims || !all(index -> index isa Span, x.indices)
        return repacked(gather(as_columns(packed), positions(t, x, false)), x.dims)
    end
    sizes = Int[packed.dims[1], (reach(span) + 1 for span in x.indices)...]
    packed = op("dynamic_slice", packed, corner(t, x)...; attributes="slice_sizes = $(list(sizes))")
    for (d, span) in enumerate(x.indices)
        packed = sliced(packed, d + 1, 1:abs(span.step):sizes[d+1])
        span.step < 0 && (packed = flipped(packed, d + 1))
    end
    return repacked(packed, x.dims)
end

function load_element(t::Tracer, array, index)
    x = array.fields[1]::Moved
    return unpack(x.type, gather(as_columns(load(t, x)), op("subtract", lift(t, index), lift(t, 1))))
end

reach(span::Span) = (span.dims[1] - 1) * abs(span.step)

# The operands that say where the box around a view of spans starts.
function corner(t::Tracer, x::View)
    starts = [op("subtract", lift(t, traced(t, s.first)), lift(t, s.step < 0 ? 1 + reach(s) : 1)) for s in x.indices]
    return reverse(Value[lift(t, 0); starts])
end

# Where each element of a view lies in its parent, from 0, with a dimension for each index. Of several writes to one
# place Julia keeps the last, so for writing the others get a negative position.
function positions(t::Tracer, x::View, is_written::Bool)
    total, stride, extents = lift(t, 0), 1, Int[x.extents...]
    for (d, index) in enumerate(x.indices)
        count, offsets, extent = prod(index.dims), lift(t, 0), 1
        for coordinate in leaves(t, elements(t, index))
            from_zero = op("subtract", cast(coordinate, Int), lift(t, 1))
            offsets = op("add", offsets, op("multiply", from_zero, lift(t, extent)))
            extent *= popfirst!(extents)
        end
        offsets = reshaped(expanded(offsets, dims_of(index)), [count])
        if is_written && !(index isa Span)
            offsets = select(is_last_of_its_value(t, offsets, extent), offsets, lift(t, -prod(x.extents)))
        end
        total = op("add", total, reshaped(op("multiply", offsets, lift(t, stride)), [i == d ? count : 1 for i in 1:d]))
        stride *= extent
    end
    return total
end

function is_last_of_its_value(t::Tracer, offsets::Value, extent::Int)
    order = cast(iota(t.builder, offsets.dims[1]), offsets.dims[1] <= typemax(Int32) ? Int32 : Int64)
    latest = scatter(expanded(like(order, 0), [1, extent]), offsets, order, "maximum")
    return compare(reshaped(gather(latest, offsets), order.dims), "EQ", order)
end

# Writing. Each gives the new contents of the buffer.

store(t::Tracer, x::Dense, packed::Value) = reshaped(packed, t.parameters[x.place].dims)

function store(t::Tracer, x::Recast, packed::Value)
    return store(t, x.parent, packed_as(x.parent isa Mapped ? only(x.parent.args) : x.parent, packed))
end

function store(t::Tracer, x::Rearranged, packed::Value)
    isempty(x.order) && return store(t, x.parent, repacked(packed, x.parent.dims))
    return store(t, x.parent, permuted(packed, Int[1, (invperm(x.order) .+ 1)...]))
end

store(t::Tracer, ::Layout, ::Value) = refuse(t, "writes through an array type that Tenon does not know")

# Only an adjoint or a transpose is written through, and each is its own inverse.
function store(t::Tracer, x::Mapped, packed::Value)
    x.f === adjoint || x.f === transpose || refuse(t, "writes to a part of a structured matrix; write to its parent")
    moved = only(x.args)
    return store(t, moved, pack(t, trace(t, x.f, unpack(moved.type, packed)), dims_of(x)))
end

function store(t::Tracer, x::View, packed::Value)
    old = repacked(load(t, x.parent), x.extents)
    new = if all(index -> index isa Span && index.step == 1, x.indices)
        op("dynamic_update_slice", old, repacked(packed, [span.dims[1] for span in x.indices]), corner(t, x)...)
    else
        scatter(as_columns(old), positions(t, x, true), packed)
    end
    return store(t, x.parent, repacked(new, x.parent.dims))
end

@specialize
