# Where tracing ends: Julia's builtins, its intrinsics, and the functions that a device has its own versions of.

"Within a substitute, the elementwise StableHLO op of this name."
function device_op end

"Within a substitute, an element of an array, at an index that is within bounds."
function device_load end

"Within a substitute, the next random bits of a source, as an unsigned type."
function device_bits end

@nospecialize

# Builtins.

is_primitive(f) = f isa Core.Builtin || f === Core._typeof_captured_variable || f === device_op || f === device_load ||
                  f === device_bits

const PURE_BUILTINS = (===, <:, isa, typeof, typeassert, nfields, fieldtype, Core.sizeof, Core.apply_type, Core.svec,
                       Core._svec_ref, Core._typevar, Core.ifelse, isdefined, Core._typeof_captured_variable)

function call_primitive(t::Tracer, f, args::Vector{Any})
    f === device_op && return op(args[1], (lift(t, x) for x in args[2:end])...)
    f === device_load && return load_element(t, args...)
    f === device_bits && return next_bits!(args...)
    f === tuple && return tuple_of(args)
    f === getfield && return read_field(t, args[1], args[2])
    f === getglobal && return read_global(t, args[1], args[2])
    f === throw && return fail(t)
    f === Core._apply_iterate && return call(t, Any[args[2]; (splatted(t, x) for x in args[3:end])...])
    f === invoke && return enter(t, Any[args[1]; args[3:end]], Tuple{dispatch_type(args[1]),args[2].parameters...})
    is_pure = any(pure -> pure === f, PURE_BUILTINS) && !(f === isdefined && ismutable(args[1]))
    is_pure && all(is_known, args) && return fold(t, f, args)
    (f === typeof || f === Core._typeof_captured_variable) && return type_of(args[1])
    f === isa && return type_of(args[1]) <: args[2]
    f === typeassert && return type_of(args[1]) <: args[2] ? args[1] : fail(t)
    f === nfields && return fieldcount(type_of(args[1]))
    f === Core.sizeof && return sizeof(type_of(args[1]))
    f === (===) && return are_identical(t, args[1], args[2])
    if f === Core.ifelse && type_of(args[1]) === Bool
        return args[1] isa Bool ? args[args[1] ? 2 : 3] : settle(t, choose(args...))
    end
    f === Core.apply_type && refuse(t, "makes a type from a value")
    refuse(t, f === Core.memorynew ? "allocates memory" : "uses `$f`, as code with mutable state does")
end

function read_field(t::Tracer, x, key)
    type = type_of(x)
    if key isa Value
        ismutabletype(type) && refuse(t, "reads a mutable $type")
        fields = fields_of(x)
        or_field(rest, i) = settle(t, choose(compare(key, "EQ", like(key, i)), fields[i], rest))
        beyond = compare(as_unsigned(op("subtract", key, like(key, 1))), "GE", lift(t, UInt(length(fields))))
        distribute(is_beyond -> is_beyond && fail(t), t, Choice(beyond, true, false))
        return foldl(or_field, eachindex(fields); init=Never())
    end
    if is_known(x)
        x isa Module && return read_global(t, x, key)
        x isa TenonArray && refuse(t, "reads a global array; capture it with `let`, or pass it in a Ref")
        ismutable(x) && !(x isa Type || isconst(type, key)) && refuse(t, "reads a mutable $type")
        return fold(t, getfield, Any[x, key])
    end
    index = key isa Symbol ? Base.fieldindex(type, key, false) : key
    return index in 1:fieldcount(type) ? x.fields[index] : fail(t)
end

function splatted(t::Tracer, x)
    type_of(x) <: Union{Tuple,NamedTuple,Pair,Core.SimpleVector} && return x isa Record ? x.fields : Any[x...]
    type_of(x) <: Number && return Any[x]
    refuse(t, "splats a $(type_of(x))")
end

function are_identical(t::Tracer, a, b)
    type_of(a) === type_of(b) || return false
    isbitstype(type_of(a)) || refuse(t, "compares the identities of $(type_of(a))")
    bits(x) = x.type === Bool ? x : as_unsigned(x)
    return conjunction(t, Path([(compare(bits(x), "EQ", bits(y)), true) for (x, y) in zip(leaves(t, a), leaves(t, b))]))
end

# Intrinsics. Those on integers take any type as bits, so each says how it reads them.

as_given(x::Value) = x
as_integer(x::Value) = x.type <: Base.BitInteger ? x : as_unsigned(x)
as_logical(x::Value) = x.type === Bool ? x : as_integer(x)

arithmetic(name, read) = (xs...) -> bitcast(op(name, (bitcast(x, read(xs[1]).type) for x in xs)...), xs[1].type)
comparison(direction, read) = (x, y) -> compare(read(x), direction, bitcast(y, read(x).type))
conversion(read) = (type, x) -> cast(read(x), type)
resizing(read) = (type, x) -> bitcast(cast(read(x), unsigned_type(type)), type)

# The count has a type of its own, and must not wrap when it is narrowed.
function shift(name, read)
    return function (x, count)
        limited = op("minimum", as_unsigned(count), like(as_unsigned(count), 8sizeof(x.type)))
        bitcast(op(name, read(x), cast(limited, read(x).type)), x.type)
    end
end

const INTRINSICS = Dict{Symbol,Function}(
    :bitcast => (type, x) -> bitcast(x, type),
    :sext_int => resizing(as_signed), :zext_int => resizing(as_unsigned), :trunc_int => resizing(as_unsigned),
    :sitofp => conversion(as_signed), :uitofp => conversion(as_unsigned),
    (name => conversion(as_given) for name in (:fptosi, :fptoui, :fpext, :fptrunc))...,
    :shl_int => shift("shift_left", as_integer), :lshr_int => shift("shift_right_logical", as_unsigned),
    :ashr_int => shift("shift_right_arithmetic", as_signed),
    (intrinsic => arithmetic(name, read) for (read, rows) in (
        as_integer => (neg_int="negate", add_int="add", sub_int="subtract", mul_int="multiply", ctpop_int="popcnt",
                       ctlz_int="count_leading_zeros"),
        as_logical => (not_int="not", and_int="and", or_int="or", xor_int="xor"),
        as_signed => (sdiv_int="divide", srem_int="remainder"),
        as_unsigned => (udiv_int="divide", urem_int="remainder"),
        as_given => (neg_float="negate", add_float="add", sub_float="subtract", mul_float="multiply",
                     div_float="divide", fma_float="fma", abs_float="abs", sqrt_llvm="sqrt", ceil_llvm="ceil",
                     floor_llvm="floor", rint_llvm="round_nearest_even"),
    ) for (intrinsic, name) in pairs(rows))...,
    (intrinsic => comparison(direction, read) for (read, rows) in (
        as_logical => (eq_int="EQ", ne_int="NE"),
        as_signed => (slt_int="LT", sle_int="LE"),
        as_unsigned => (ult_int="LT", ule_int="LE"),
        as_given => (eq_float="EQ", ne_float="NE", lt_float="LT", le_float="LE"),
    ) for (intrinsic, direction) in pairs(rows))...,
)

function call_intrinsic(t::Tracer, f, args::Vector{Any})
    name = Symbol(chopsuffix(String(nameof(f)), "_fast"))
    name === :have_fma && return true
    substituted = Any[substitute, Val(name), args...]
    if !haskey(INTRINSICS, name) && !Core._hasmethod(signature_of(substituted))
        refuse(t, "uses the intrinsic `$name`")
    end
    all(is_known, args) && return fold(t, f, args)
    haskey(INTRINSICS, name) || return enter(t, substituted; shown=last(t.calls))
    args[1] isa Type && !is_machine_type(args[1]) && refuse(t, "computes with $(args[1]), which devices lack")
    return INTRINSICS[name]((x isa Type ? x : lift(t, x) for x in args)...)
end

@specialize

# Substitutes: `substitute(f, args...)` is traced in place of `f(args...)`. An intrinsic goes by a Val of its name.

const Intrinsics = Core.Intrinsics
const Native = Union{Float32,Float64} # Base computes Float16's functions in Float32

bits(x) = reinterpret(Unsigned, x)
nonzero(y) = iszero(y) ? throw(DivideError()) : y

# The upper half of a product.
high_product(x::T, y::T) where {T<:Unsigned} = (widemul(x, y) >> 8sizeof(T)) % T
function high_product(x::UInt64, y::UInt64)
    x0, x1, y0, y1 = x & 0xffffffff, x >> 32, y & 0xffffffff, y >> 32
    middle = x1 * y0 + (x0 * y0) >> 32
    return x1 * y1 + middle >> 32 + (x0 * y1 + middle & 0xffffffff) >> 32
end

substitute(::Val{:checked_udiv_int}, x, y) = Intrinsics.udiv_int(x, nonzero(y))
substitute(::Val{:checked_urem_int}, x, y) = Intrinsics.urem_int(x, nonzero(y))
substitute(::Val{:checked_srem_int}, x, y) = Intrinsics.srem_int(x, nonzero(y))
substitute(::Val{:checked_sdiv_int}, x, y) =
    y == -1 && x == typemin(x) ? throw(DivideError()) : Intrinsics.sdiv_int(x, nonzero(y))
substitute(::Val{:checked_sadd_int}, x, y) = (x + y, (x + y < x) != (y < 0))
substitute(::Val{:checked_ssub_int}, x, y) = (x - y, (x - y > x) != (y < 0))
substitute(::Val{:checked_uadd_int}, x, y) = (x + y, x + y < x)
substitute(::Val{:checked_usub_int}, x, y) = (x - y, x < y)
substitute(::Val{:checked_umul_int}, x, y) = (x * y, !iszero(high_product(x, y)))
function substitute(::Val{:checked_smul_int}, x, y)
    high = high_product(unsigned(x), unsigned(y)) % typeof(x) - ifelse(x < 0, y, zero(y)) - ifelse(y < 0, x, zero(x))
    return x * y, high != (x * y) >> (8sizeof(x) - 1)
end
function substitute(::Val{:bswap_int}, x::T) where {T}
    rest, swapped = bits(x), zero(bits(x))
    for _ in 1:sizeof(T)
        rest, swapped = rest >> 8, swapped << 8 | rest & 0xff
    end
    return reinterpret(T, swapped)
end
substitute(::Val{:flipsign_int}, x, y) = ifelse(y < 0, -x, x)
substitute(::Val{:cttz_int}, x) = Intrinsics.ctpop_int(~x & (x - one(x)))

substitute(::Val{:muladd_float}, x, y, z) = x * y + z
substitute(::Val{:trunc_llvm}, x) = ifelse(x < 0, ceil(x), floor(x))
substitute(::Val{:fpiseq}, x, y) = (isnan(x) & isnan(y)) | (x === y)
substitute(::Val{:copysign_float}, x::T, y) where {T} = reinterpret(T, bits(abs(x)) | bits(y) & Base.sign_mask(T))

# Tenon's own may give either zero, and Julia's put -0.0 first.
substitute(::Val{:min_float}, x::T, y) where {T} =
    ifelse(x == y, reinterpret(T, bits(x) | bits(y)), device_op("minimum", x, y))
substitute(::Val{:max_float}, x::T, y) where {T} =
    ifelse(x == y, reinterpret(T, bits(x) & bits(y)), device_op("maximum", x, y))

for (f, name) in (sqrt => "sqrt", cbrt => "cbrt", exp => "exponential", expm1 => "exponential_minus_one", log => "log",
                  log1p => "log_plus_one", sin => "sine", cos => "cosine", tan => "tan", tanh => "tanh",
                  (f => "chlo.$f" for f in (asin, acos, atan, sinh, cosh, asinh, acosh, atanh))...)
    @eval substitute(::typeof($f), x::Native) = device_op($name, x)
end

# `@fastmath` has other names for them, and Base other code.
for name in (:cbrt, :exp, :exp2, :exp10, :expm1, :log, :log2, :log10, :log1p, :sin, :cos, :sincos, :tan, :tanh, :asin,
             :acos, :atan, :sinh, :cosh, :asinh, :acosh, :atanh)
    @eval substitute(::typeof(Base.FastMath.$(Symbol(name, :_fast))), x::Native) = $name(x)
end
substitute(::typeof(Base.FastMath.pow_fast), x::Native, y::Real) = x^y

substitute(::typeof(sincos), x::Native) = (sin(x), cos(x))
substitute(::typeof(exp2), x::Native) = oftype(x, 2)^x
substitute(::typeof(exp10), x::Native) = oftype(x, 10)^x
substitute(::typeof(atan), y::T, x::T) where {T<:Native} = device_op("atan2", y, x)
substitute(::typeof(rem), x::T, y::T) where {T<:Base.IEEEFloat} = device_op("remainder", x, y)
substitute(::typeof(^), x::T, y::T) where {T<:Base.IEEEFloat} = device_op("power", x, y)

# A device's power is not exact, even for small exponents; and a large exponent is even once it is a float.
function substitute(::typeof(^), x::T, n::Integer) where {T<:Native}
    n == 1 && return x
    n == 2 && return x * x
    magnitude = abs(x)^T(n)
    return ifelse(isodd(n), copysign(magnitude, x), magnitude)
end

# Base's loop has no constant bound.
function substitute(::typeof(Base.power_by_squaring), x, n::Integer)
    x = Base.to_power_type(x)
    n < 0 && !isone(x) && !isone(-x) && throw(DomainError(n))
    power, is_first = one(x), true
    for bit in 0:8sizeof(n)-1
        iszero(n >>> bit) && break
        if isodd(n >>> bit)
            power, is_first = ifelse(is_first, x, power * x), false
        end
        x *= x
    end
    return power
end

function substitute(::typeof(getindex), x::TenonArray, i::Int)
    @boundscheck 1 <= i <= length(x) || throw(BoundsError())
    return device_load(x, i)
end
