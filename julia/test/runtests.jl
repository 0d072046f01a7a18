# Usage: julia --project=julia julia/test/runtests.jl [FILE...], on the back end that TENON_BACKEND names.
#
# Nearly every test runs one function on Arrays and on TenonArrays, and compares the types, sizes and values.
using LinearAlgebra, Random, Serialization, Tenon, Test

const SEED = parse(Int, get(ENV, "JULIA_TENON_TEST_SEED", "1"))

on_device(x) = x isa Union{Array,BitArray} ? TenonArray(x) : x
on_host(x) = x isa Tenon.OnDevice ? Array(x) : x isa Tuple ? map(on_host, x) : x

are_close(a::Number, b::Number) =
    isequal(a, b) || isapprox(a, b; rtol=sqrt(eps(real(float(typeof(a))))) / 8, atol=floatmin(real(float(typeof(a)))))
are_close(a::AbstractArray{<:Number}, b) = all(are_close.(a, b)) || a ≈ b
are_close(a, b) = all(map(are_close, a, b))

has_same_form(a::AbstractArray, b) = b isa AbstractArray && eltype(a) === eltype(b) && size(a) == size(b)
has_same_form(a::Tuple, b) = b isa Tuple && all(map(has_same_form, a, b))
has_same_form(a, b) = typeof(a) === typeof(b)

function agrees(f, args...; by=isequal)
    Base.@nospecialize f args
    found = on_host(f(map(on_device, args)...))
    expected = f(map(deepcopy, args)...)
    has_same_form(expected, found) && by(expected, found) && return true
    @error "Tenon differs from Array" f args expected found
    return false
end

nearly_agrees(f, args...) = agrees(f, args...; by=are_close)

# Whole numbers, whose sums and products are exact in any order.
small(::Type{T}, dims...) where {T<:Real} = T.(rand(T <: Union{Bool,Unsigned} ? (0:1) : (-3:3), dims...))
small(::Type{Complex{T}}, dims...) where {T} = complex.(small(T, dims...), small(T, dims...))

function kernels_of(f)
    before = Tenon.statistics().kernels
    f()
    return Tenon.statistics().kernels - before
end

const FILES = isempty(ARGS) ? ["array", "indexing", "broadcast", "reductions", "ops"] : ARGS

@testset "$name" for name in FILES
    Random.seed!(SEED)
    include("$name.jl")
end
