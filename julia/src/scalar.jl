# Numbers that lie on a device. Within a compiled function, they are what a sum or a norm gives.

"""
    Scalar(x::Number)

A number on a device, for passing to a compiled function without making it a constant. Arithmetic on it stays there, and
a function that is broadcast over it sees a plain `T`. `fetch` gives its value.
"""
struct Scalar{T} <: Number
    array::TenonArray{T,0}
    Scalar(array::TenonArray{T,0}) where {T} = new{T}(array)
end

Scalar(x::Number) = Scalar(upload(Base.fill(x), device()))
Scalar(x::Scalar) = x

Base.fetch(x::Scalar) = only(collect(x.array))
Base.show(io::IO, x::Scalar{T}) where {T} = print(io, "Tenon.Scalar", is_recording() ? "{$T}" : "($(repr(fetch(x))))")
Broadcast.BroadcastStyle(::Type{<:Scalar}) = Style{0}()

computed(f, args...) = Scalar(dense(lazily(f, args...)))

for f in (:-, :!, :~, :abs, :abs2, :sign, :inv, :sqrt, :cbrt, :exp, :expm1, :log, :log1p, :log2, :log10, :sin, :cos,
          :tan, :tanh, :real, :imag, :conj, :float, :zero, :one, :floor, :ceil, :round, :iszero, :isnan, :isinf,
          :isfinite)
    @eval Base.$f(x::Scalar) = computed($f, x)
end

for f in (:+, :-, :*, :/, :^, :div, :rem, :mod, :min, :max, :&, :|, :<, :<=, :(==)),
    (X, Y) in ((Scalar, Scalar), (Scalar, Number), (Number, Scalar))
    @eval Base.$f(x::$X, y::$Y) = computed($f, x, y)
end

Base.:^(x::Scalar, n::Integer) = computed(^, x, n)
Base.literal_pow(::typeof(^), x::Scalar, n::Val) = computed(v -> Base.literal_pow(^, v, n), x)
Base.ifelse(condition::Scalar{Bool}, x::Number, y::Number) = computed(ifelse, condition, x, y)
Base.clamp(x::Scalar, low::Number, high::Number) = computed(clamp, x, low, high)

for T in (Bool, Base.BitInteger64_types..., Float16, Float32, Float64)
    @eval (::Type{$T})(x::Scalar) = computed($T, x)
end

# For a guard. A condition that is not yet known is taken to hold, and the compiled function throws if it does not.
holds(condition::Bool, ::Exception) = condition

function holds(condition::Scalar{Bool}, exception::Exception)
    inputs = Inputs()
    launch(inputs, build_guard, layout(inputs, condition.array), exception)
    return true
end

require(condition, exception::Exception) = holds(condition, exception) || throw(exception)

function build_guard(t::Tracer, condition::Layout, exception::Exception)
    push!(t.failures, (op("not", elements(t, condition)), exception))
    return Results()
end
