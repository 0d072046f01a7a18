# StableHLO ops, through the C library's builder. Dimensions are in Julia's order here, and are reversed on the way in:
# a column-major array is the row-major one of the reverse shape, and NumPy's broadcasting then becomes Julia's.

"A tensor of a primitive Julia type, in the program that is being built."
struct Value
    builder::Handle
    id::Int32
    type::DataType
    dims::Vector{Int}
end

struct OpArgs
    size::Csize_t
    name::Ptr{UInt8}
    operands::Ptr{Int32}
    operand_count::Csize_t
    attributes::Ptr{UInt8}
    regions::Ptr{Handle}
    region_count::Csize_t
    result_types::Ptr{ArrayType}
    result_count::Csize_t
end

function with_builder(f)
    builder = Ref{Handle}()
    @checked tn_builder_create(err, builder::Ptr{Handle})
    try
        return f(builder[])
    finally
        @ccall libtenon.tn_builder_free(builder[]::Handle)::Cvoid
    end
end

function finish(builder::Handle, results::Vector{Value})
    ids, text = [result.id for result in results], Ref{Cstring}()
    @checked tn_builder_finish(builder::Handle, ids::Ptr{Int32}, length(ids)::Csize_t, err, text::Ptr{Cstring})
    return unsafe_string(text[])
end

function parameter(builder::Handle, type::DataType, dims::Vector{Int}; is_donated=false)
    shape, id = reverse(dims), Ref{Int32}()
    GC.@preserve shape begin
        declared = ArrayType(dtype(type), length(shape), pointer(shape))
        @checked tn_builder_parameter(builder::Handle, declared::Ref{ArrayType}, is_donated::Cint, err, id::Ptr{Int32})
    end
    return Value(builder, id[], type, dims)
end

to_word(x) = UInt64(Core.bitcast(unsigned_type(typeof(x)), x))

constant(builder::Handle, @nospecialize x) = constant(builder, typeof(x), Int[], [to_word(x)])

function constant(builder::Handle, type::DataType, dims::Vector{Int}, data::Vector)
    shape, id = reverse(dims), Ref{Int32}()
    GC.@preserve shape begin
        declared = ArrayType(dtype(type), length(shape), pointer(shape))
        @checked tn_builder_constant(builder::Handle, declared::Ref{ArrayType}, data::Ptr{Cvoid}, err, id::Ptr{Int32})
    end
    return Value(builder, id[], type, dims)
end

"The type of a result, and its size or else nothing, which has that worked out."
const Expected = Tuple{DataType,Union{Nothing,Vector{Int}}}

function add_op(builder::Handle, name::String, operands::Vector{Value}, results::Vector{Expected}, attributes::String,
                regions::Vector{Handle}=Handle[])
    ids, shapes = [operand.id for operand in operands], [reverse(something(dims, Int[])) for (_, dims) in results]
    types = [ArrayType(dtype(type), isnothing(dims) ? -1 : length(dims), pointer(shape))
             for ((type, dims), shape) in zip(results, shapes)]
    made = Vector{Int32}(undef, length(results))
    GC.@preserve name ids attributes regions shapes types begin
        args = OpArgs(sizeof(OpArgs), pointer(name), pointer(ids), length(ids), pointer(attributes), pointer(regions),
                      length(regions), pointer(types), length(types))
        @checked tn_builder_op(builder::Handle, args::Ref{OpArgs}, err, made::Ptr{Int32})
    end
    return Value[with_shape(builder, id, type) for (id, (type, _)) in zip(made, results)]
end

function with_shape(builder::Handle, id::Int32, type::DataType)
    found = Ref{ArrayType}()
    @checked tn_builder_type(builder::Handle, id::Int32, err, found::Ptr{ArrayType})
    return Value(builder, id, type, Int[unsafe_load(found[].shape, i) for i in found[].rank:-1:1])
end

expected(values::Vector{Value}) = Expected[(x.type, x.dims) for x in values]

function op(name::String, operands::Value...; type::DataType=operands[1].type, dims=nothing, attributes::String="")
    return only(add_op(operands[1].builder, name, Value[operands...], Expected[(type, dims)], attributes))
end

# Calls `use` with a finished region, whose parameters have the `types`. `body` takes those, and gives its results.
function with_region(use, body, types::Vector{Expected})
    return with_builder() do region
        finish(region, body(Value[parameter(region, type, dims) for (type, dims) in types]))
        use(region)
    end
end

# The region combines two elements by the op `combiner`, or keeps the second if that is nothing.
function with_combiner(use, combiner::Union{Nothing,String}, type::DataType)
    combine(pair) = [isnothing(combiner) ? pair[2] : op(combiner, pair[1], pair[2])]
    return with_region(use, combine, Expected[(type, Int[]), (type, Int[])])
end

function op_with_region(name::String, combiner, operands::Vector{Value}, attributes::String)
    type = operands[1].type
    return with_combiner(combiner, type) do region
        only(add_op(operands[1].builder, name, operands, Expected[(type, nothing)], attributes, [region]))
    end
end

# Elementwise ops.

like(x::Value, number) = constant(x.builder, convert(x.type, number))
cast(x::Value, type::DataType) = x.type === type ? x : op("convert", x; type)
select(condition::Value, yes::Value, no::Value) = op("select", condition, yes, no; type=yes.type)

function compare(x::Value, direction::String, y::Value)
    attributes = "comparison_direction = #stablehlo<comparison_direction $direction>"
    return op("compare", x, y; type=Bool, attributes)
end

# Between types of one size. A Bool is the low bit of a byte.
function bitcast(x::Value, type::DataType)
    dtype(x.type) == dtype(type) && return Value(x.builder, x.id, type, x.dims)
    x.type === Bool && return bitcast(cast(x, UInt8), type)
    type === Bool && return cast(op("and", bitcast(x, UInt8), constant(x.builder, 0x01)), Bool)
    return op("bitcast_convert", x; type)
end

as_unsigned(x::Value) = bitcast(x, unsigned_type(x.type))
as_signed(x::Value) = bitcast(x, signed(unsigned_type(x.type)))
to_word(x::Value) = cast(as_unsigned(x), UInt64)
from_word(word::Value, type::DataType) = bitcast(cast(word, unsigned_type(type)), type)

# The same bytes, as a vector of another type.
function recast(x::Value, type::DataType)
    from, to, count = sizeof(x.type), sizeof(type), prod(x.dims) * sizeof(x.type) ÷ sizeof(type)
    if from != to
        x = reshaped(as_unsigned(x), from < to ? [to ÷ from, count] : [prod(x.dims)])
        x = op("bitcast_convert", x; type=unsigned_type(type), dims=from < to ? [count] : [from ÷ to; x.dims])
    end
    return reshaped(bitcast(x, type), [count])
end

# Shapes.

list(numbers) = "[" * join(Iterators.reverse(numbers), ", ") * "]"
axis(x::Value, dim::Int) = length(x.dims) - dim
reshaped(x::Value, dims::Vector{Int}) = x.dims == dims ? x : op("reshape", x; dims)
permuted(x::Value, order) = op("transpose", x; attributes="permutation = $(list([axis(x, d) for d in order]))")
flipped(x::Value, dims) = op("reverse", x; attributes="dimensions = $(list([axis(x, d) for d in dims]))")
joined(xs::Vector{Value}, dim::Int) = op("concatenate", xs...; attributes="dimension = $(axis(xs[1], dim))")

function expanded(x::Value, dims::Vector{Int})
    x.dims == dims && return x
    x = reshaped(x, [get(x.dims, d, 1) for d in eachindex(dims)])
    return op("broadcast_in_dim", x; dims, attributes="broadcast_dimensions = $(list(length(dims)-1:-1:0))")
end

# 0 to count - 1, along `dim`.
function iota(builder::Handle, count::Int, dim::Int=1)
    dims = [d == dim ? count : 1 for d in 1:dim]
    return only(add_op(builder, "iota", Value[], Expected[(Int, dims)], "iota_dimension = 0"))
end

zeroed(builder::Handle, type::DataType, dims::Vector{Int}) =
    expanded(from_word(constant(builder, UInt64(0)), type), dims)

# The elements at `range`, whose step is positive, along `dim`.
function sliced(x::Value, dim::Int, range::OrdinalRange{Int,Int})
    range == 1:x.dims[dim] && return x
    ranges = [d == dim ? StepRange{Int,Int}(range) : (1:1:n) for (d, n) in enumerate(x.dims)]
    return op("slice", x; attributes="start_indices = $(list(first.(ranges) .- 1)), " *
                                     "limit_indices = $(list(last.(ranges))), strides = $(list(step.(ranges)))")
end

# The columns of a matrix at `positions`, which count from 0.
function gather(matrix::Value, positions::Value)
    rows, rank = matrix.dims[1], length(positions.dims)
    dims = [rows; positions.dims]
    matrix.dims[2] == 0 && return zeroed(matrix.builder, matrix.type, dims)
    return op("gather", matrix, positions; dims,
              attributes="offset_dims = [$rank], collapsed_slice_dims = [0], start_index_map = [0], " *
                         "index_vector_dim = $rank, slice_sizes = [1, $rows]")
end

# The converse. A negative position is skipped; without a combiner, the others must differ.
function scatter(matrix::Value, positions::Value, columns::Value, combiner=nothing)
    rank = length(positions.dims)
    return op_with_region("scatter", combiner, [matrix, positions, reshaped(columns, [matrix.dims[1]; positions.dims])],
                          "update_window_dims = [$rank], inserted_window_dims = [0], index_vector_dim = $rank, " *
                          "scatter_dims_to_operand_dims = [0], unique_indices = $(isnothing(combiner))")
end

# Leaves each of `dims` with a size of 1.
function reduced(x::Value, combiner::String, identity::Value, dims)
    totals = op_with_region("reduce", combiner, [x, identity], "dimensions = $(list([axis(x, d) for d in dims]))")
    return reshaped(totals, [d in dims ? 1 : n for (d, n) in enumerate(x.dims)])
end

# The attribute for a pair of counts, before and after, along each dimension.
padding(pairs) =
    "padding = dense<$(list(["[$before, $after]" for (before, after) in pairs]))> : tensor<$(length(pairs))x2xi64>"

function scanned(x::Value, combiner::String, identity::Value, dim::Int)
    window = [d == dim ? n : 1 for (d, n) in enumerate(x.dims)]
    return op_with_region("reduce_window", combiner, [x, identity],
                          "window_dimensions = $(list(window)), $(padding([(n - 1, 0) for n in window]))")
end

# Matrices. A product takes a batch of them, in its third dimension.

const FULL_PRECISION = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"

function matmul(a::Value, b::Value)
    batch = length(a.dims) - 2
    batches = batch == 0 ? "" : "lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], "
    return op("dot_general", b, a; attributes="$(batches)lhs_contracting_dimensions = [$(batch + 1)], " *
                                              "rhs_contracting_dimensions = [$batch], $FULL_PRECISION")
end

# One of the factorisations, which see a matrix by rows. So each matrix is transposed on its way in and out.
function factorised(target::String, a::Value, results::Vector{Expected}, settings::String="")
    attributes = "call_target_name = \"$target\", backend_config = \"$settings\""
    by_rows = Expected[(type, reverse(dims)) for (type, dims) in results]
    factors = add_op(a.builder, "custom_call", [permuted(a, (2, 1))], by_rows, attributes)
    return Value[length(x.dims) == 2 ? permuted(x, (2, 1)) : x for x in factors]
end
