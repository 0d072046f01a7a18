# Norms and approximate equality. Elements are scaled first, so that no power overflows or underflows on the way.

widened(x::Number) = x * 1.0f0 # Float16 and integers have too little room for a sum of powers
magnitude(x::Number) = widened(norm(x))

# A power of two that takes a size to about 1, and multiplies exactly.
exact_scale(size::T) where {T<:Base.IEEEFloat} =
    inv(reinterpret(T, bits(clamp(size, floatmin(T), floatmax(T) / 4)) & Base.exponent_mask(T)))
largest_part(x::Real) = abs(widened(float(x)))
largest_part(x::Complex) = @fastmath max(largest_part(real(x)), largest_part(imag(x)))

# Sizes have no -0.0, so Tenon's own maximum and minimum serve.
function lazy_norm(x::OnDevice, p::Real)
    p == 0 && return lazily_reduced(+, lazily(v -> Int(!iszero(v)), x))
    p == 1 && return lazily_reduced(+, lazily(magnitude, x))
    if p == 2
        scale = lazily(exact_scale, lazily_reduced(Base.FastMath.max_fast, lazily(largest_part, x)))
        return lazily((sum, s) -> sqrt(sum) / s, lazily_reduced(+, lazily((v, s) -> abs2(v * s), x, scale)), scale)
    end
    extreme = lazily_reduced(p > 0 ? Base.FastMath.max_fast : Base.FastMath.min_fast, lazily(magnitude, x))
    isinf(p) && return extreme
    power = widened(float(real(eltype(x)))(p))
    total = lazily_reduced(+, lazily((v, s) -> (magnitude(v) / s)^power, x, extreme))
    return lazily((sum, s) -> isfinite(s) && !iszero(s) ? s * sum^inv(power) : s, total, extreme)
end

function LinearAlgebra.norm(x::OnDevice, p::Real=2)
    type = float(real(eltype(x)))
    return isempty(x) ? zero(type) : copy(lazily_converted(type, lazy_norm(x, p)))
end

LinearAlgebra.normalize(x::OnDevice, p::Real=2) = x ./ norm(x, p)
LinearAlgebra.normalize!(x::OnDevice, p::Real=2) = x ./= norm(x, p)

function largest_sum(x::DeviceMatrix, dim::Int)
    type = float(real(eltype(x)))
    isempty(x) && return zero(type)
    return copy(lazily_converted(type, lazily_reduced(max, lazily_reduced(+, lazily(magnitude, x), dim))))
end

LinearAlgebra.opnorm1(x::DeviceMatrix) = largest_sum(x, 1)
LinearAlgebra.opnormInf(x::DeviceMatrix) = largest_sum(x, 2)
LinearAlgebra.opnorm2(x::DeviceMatrix) = isempty(x) ? norm(x) : maximum(svdvals(x))

function is_close(x::OnDevice, y::OnDevice; atol::Real=0, rtol::Real=Base.rtoldefault(eltype(x), eltype(y), atol),
                  nans::Bool=false, norm::Function=norm)
    distance = norm(x - y)
    isfinite(distance) && return distance <= max(atol, iszero(rtol) ? 0 : rtol * max(norm(x), norm(y)))
    return are_alike((a, b) -> isapprox(a, b; rtol, atol, nans), x, y)
end

for (X, Y) in PAIRINGS
    @eval Base.isapprox(x::$X, y::$Y; options...) = is_close(together(x, y)...; options...)
end
