"AbstractFFTs' plans, and so `fft` and the rest. A plan holds only a description: its program is in Tenon's cache."
module TenonAbstractFFTsExt

Base.Experimental.@compiler_options optimize=0 max_methods=1

using AbstractFFTs: AbstractFFTs, Plan, ScaledPlan
using LinearAlgebra: LinearAlgebra
using Tenon: Tenon, OnDevice, TenonArray, dense, lazily, lazily_converted, spectrum_type

"`T` is the input's type, and `signal` the size of the side that is not halved. An inverse is not divided by that."
struct TenonPlan{T,N} <: Plan{T}
    kind::String
    region::Any
    signal::Dims{N}
    is_in_place::Bool
end

const INVERSES = Dict("FFT" => "IFFT", "IFFT" => "FFT", "RFFT" => "IRFFT", "IRFFT" => "RFFT")

function TenonPlan(type::Type, kind::String, region, signal::Dims{N}, is_in_place::Bool) where {N}
    Tenon.fft_dims(CartesianIndices(signal), region)
    T = kind == "RFFT" ? real(spectrum_type(type)) : spectrum_type(type)
    return TenonPlan{T,N}(kind, region, signal, is_in_place)
end

Base.size(p::TenonPlan) = p.kind == "IRFFT" ? AbstractFFTs.rfft_output_size(p.signal, p.region) : p.signal
Base.show(io::IO, p::TenonPlan) = print(io, "Tenon's ", p.kind, " of ", Base.dims2string(size(p)), " along ", p.region)
signal_length(p::TenonPlan) = prod(d -> p.signal[d], p.region)

# AbstractFFTs converts other types with this, and would do so on the host.
AbstractFFTs.copy1(::Type{T}, x::OnDevice) where {T} = dense(lazily_converted(T, x))

const Complexes = Tenon.Holding{<:Complex{<:AbstractFloat}}

for (plan, kind, is_in_place) in ((:plan_fft, "FFT", false), (:plan_bfft, "IFFT", false), (:plan_fft!, "FFT", true),
                                  (:plan_bfft!, "IFFT", true))
    @eval AbstractFFTs.$plan(x::Complexes, region; _...) = TenonPlan(eltype(x), $kind, region, size(x), $is_in_place)
end

function AbstractFFTs.plan_rfft(x::OnDevice, region; _...)
    eltype(x) <: Real || throw(ArgumentError("rfft needs a real array, not one of $(eltype(x))"))
    return TenonPlan(eltype(x), "RFFT", region, size(x), false)
end

AbstractFFTs.plan_brfft(x::OnDevice, n::Integer, region; _...) =
    TenonPlan(eltype(x), "IRFFT", region, AbstractFFTs.brfft_output_size(x, n, region), false)

function AbstractFFTs.plan_inv(p::TenonPlan{T}) where {T}
    unscaled = TenonPlan(T, INVERSES[p.kind], p.region, p.signal, p.is_in_place)
    return ScaledPlan(unscaled, one(real(T)) / signal_length(p))
end

Base.inv(p::TenonPlan) = AbstractFFTs.plan_inv(p)

AbstractFFTs.AdjointStyle(p::TenonPlan) =
    p.kind == "RFFT" ? AbstractFFTs.RFFTAdjointStyle() :
    p.kind == "IRFFT" ? AbstractFFTs.IRFFTAdjointStyle(p.signal[first(p.region)]) : AbstractFFTs.FFTAdjointStyle()

const AnyPlan = Union{TenonPlan,ScaledPlan{<:Any,<:TenonPlan}}

# The scale is part of the transform's last kernel. An array on the host is uploaded.
function transformed(p::AnyPlan, x::AbstractArray)
    size(x) == size(p) || throw(DimensionMismatch("the plan is for the size $(size(p)), not $(size(x))"))
    plan, scale = p isa ScaledPlan ? (p.p, p.scale) : (p, true)
    operand = Tenon.is_on_device(x) ? x : TenonArray(x)
    eltype(x) === eltype(plan) || (operand = dense(lazily_converted(eltype(plan), operand)))
    result = Tenon.lazy_transform(operand, plan.kind, Dims(plan.region), plan.signal)
    part = real(eltype(plan))
    factor = startswith(plan.kind, 'I') ? scale * signal_length(plan) : scale
    is_undone = factor isa Real && abs(factor - 1) <= eps(part) # as it is in an inverse
    return is_undone ? result : lazily(*, result, convert(factor isa Real ? part : complex(part), factor))
end

for P in (TenonPlan, ScaledPlan{<:Any,<:TenonPlan})
    @eval begin
        function Base.:*(p::$P, x::AbstractArray)
            return (p isa ScaledPlan ? p.p : p).is_in_place ? x .= transformed(p, x) : dense(transformed(p, x))
        end

        function LinearAlgebra.mul!(y::AbstractArray, p::$P, x::AbstractArray)
            result = transformed(p, x)
            size(y) == size(result) || throw(DimensionMismatch("cannot write $(size(result)) to $(size(y))"))
            return y .= result
        end
    end
end

end
