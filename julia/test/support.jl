# Nearly every test runs one function on Arrays and on TenonArrays, and compares the types, sizes and values.
using LinearAlgebra, Random, Serialization, Statistics, Tenon, Test

const SEED = parse(Int, get(ENV, "JULIA_TENON_TEST_SEED", "1"))

on_device(x) = x isa Union{Array,BitArray} ? TenonArray(x) : x
on_host(x) = Tenon.is_on_device(x) ? Array(x) : x isa Union{Tuple,NamedTuple} ? map(on_host, x) : x

are_close(a::Number, b::Number) =
    isequal(a, b) || isapprox(a, b; rtol=sqrt(eps(real(float(typeof(a))))) / 8, atol=floatmin(real(float(typeof(a)))))
are_close(a::AbstractArray{<:Number}, b) = all(are_close.(a, b)) || a ≈ b
are_close(a, b) = all(map(are_close, a, b))

has_same_form(a::AbstractArray, b) = b isa AbstractArray && eltype(a) === eltype(b) && size(a) == size(b)
has_same_form(a::Tuple, b) = b isa Tuple && all(map(has_same_form, a, b))
has_same_form(a, b) = typeof(a) === typeof(b)

has_stayed(x) = x isa AbstractArray ? Tenon.is_on_device(x) : !(x isa Tuple) || all(has_stayed, x)

function agrees(f, args...; by=isequal, may_download=false)
    Base.@nospecialize f args
    result = f(map(on_device, args)...)
    found, expected = on_host(result), f(map(deepcopy, args)...)
    has_same_form(expected, found) && by(expected, found) && (may_download || has_stayed(result)) && return true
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
