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

function constant(builder::Handle, @nospecialize x)
    declared, id = ArrayType(dtype(typeof(x)), 0, C_NULL), Ref{Int32}()
    @checked tn_builder_constant(builder::Handle, declared::Ref{ArrayType}, to_word(x)::Ref{UInt64}, err,
                                 id::Ptr{Int32})
    return Value(builder, id[], typeof(x), Int[])
end

# The shape is worked out if `dims` is nothing.
function add_op(builder::Handle, name::String, operands::Vector{Value}, type::DataType,
                dims::Union{Nothing,Vector{Int}}, attributes::String, regions::Vector{Handle}=Handle[])
    ids, shape = [operand.id for operand in operands], reverse(something(dims, Int[]))
    types, id = [ArrayType(dtype(type), isnothing(dims) ? -1 : length(shape), pointer(shape))], Ref{Int32}()
    GC.@preserve name ids attributes regions shape types begin
        args = OpArgs(sizeof(OpArgs), pointer(name), pointer(ids), length(ids), pointer(attributes), pointer(regions),
                      length(regions), pointer(types), 1)
        @checked tn_builder_op(builder::Handle, args::Ref{OpArgs}, err, id::Ptr{Int32})
    end
    @checked tn_builder_type(builder::Handle, id[]::Int32, err, types::Ptr{ArrayType})
    return Value(builder, id[], type, [unsafe_load(types[1].shape, i) for i in types[1].rank:-1:1])
end

function op(name::String, operands::Value...; type::DataType=operands[1].type, dims=nothing, attributes::String="")
    return add_op(operands[1].builder, name, Value[operands...], type, dims, attributes)
end

# An op whose region combines two elements by the op `combiner`, or keeps the second if that is nothing.
function op_with_region(name::String, combiner, operands::Vector{Value}, attributes::String)
    type = operands[1].type
    return with_builder() do region
        a, b = parameter(region, type, Int[]), parameter(region, type, Int[])
        finish(region, [isnothing(combiner) ? b : op(combiner, a, b)])
        add_op(operands[1].builder, name, operands, type, nothing, attributes, [region])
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

# Shapes.

list(numbers) = "[" * join(Iterators.reverse(numbers), ", ") * "]"
axis(x::Value, dim::Int) = length(x.dims) - dim
reshaped(x::Value, dims::Vector{Int}) = x.dims == dims ? x : op("reshape", x; dims)
permuted(x::Value, order) = op("transpose", x; attributes="permutation = $(list([axis(x, d) for d in order]))")
joined(xs::Vector{Value}, dim::Int) = op("concatenate", xs...; attributes="dimension = $(axis(xs[1], dim))")

function expanded(x::Value, dims::Vector{Int})
    x.dims == dims && return x
    x = reshaped(x, [get(x.dims, d, 1) for d in eachindex(dims)])
    return op("broadcast_in_dim", x; dims, attributes="broadcast_dimensions = $(list(length(dims)-1:-1:0))")
end

# 0 to count - 1, along `dim`.
function iota(builder::Handle, count::Int, dim::Int=1)
    return add_op(builder, "iota", Value[], Int, [d == dim ? count : 1 for d in 1:dim], "iota_dimension = 0")
end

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
    matrix.dims[2] == 0 && return expanded(from_word(constant(matrix.builder, UInt64(0)), matrix.type), dims)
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

function scanned(x::Value, combiner::String, identity::Value, dim::Int)
    window = [d == dim ? n : 1 for (d, n) in enumerate(x.dims)]
    padding = "dense<$(list(["[$(n - 1), 0]" for n in window]))> : tensor<$(length(window))x2xi64>"
    return op_with_region("reduce_window", combiner, [x, identity],
                          "window_dimensions = $(list(window)), padding = $padding")
end
