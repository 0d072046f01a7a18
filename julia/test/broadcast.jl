samples(::Type{Bool}) = [false, true]
samples(::Type{T}) where {T<:Integer} =
    T[typemin(T), typemin(T) + 1, typemax(T), ([-65, -8, -1, 0, 1, 2, 7, 8, 33, 64] .% T)..., rand(T, 3)...]
samples(::Type{T}) where {T<:AbstractFloat} =
    T[NaN, Inf, -Inf, 0, -0.0, 1, -1, 0.5, -2.5, 3, 8, floatmax(T), floatmin(T), nextfloat(zero(T)), 9randn(2)...]
samples(::Type{Complex{T}}) where {T} = Complex{T}[0, 1, im, -2, 3 - 4im, randn(Complex{T}, 11)...]

# Compares `f` at every combination of samples for which Julia does not throw.
function agrees_everywhere(f, types...; by=isequal)
    Base.@nospecialize
    cases, expected = [], []
    for case in Iterators.product(map(samples, types)...)
        try
            push!(expected, f(case...))
            push!(cases, case)
        catch exception
            exception isa Union{DivideError,DomainError,InexactError} || rethrow()
        end
    end
    found = Array(broadcast(f, (TenonArray(T[case[i] for case in cases]) for (i, T) in enumerate(types))...))
    wrong = [(case, a, b) for (case, a, b) in zip(cases, expected, found) if typeof(a) != typeof(b) || !by(a, b)]
    isempty(wrong) || @error "Tenon differs from Julia" f types wrong
    return isempty(wrong) && !isempty(cases)
end

@testset "integers" begin
    for f in (+, *, div, rem, mod, fld, cld, <<, >>, >>>, xor, min, <, ==, /),
        types in ((Int8, Int8), (Int64, UInt32), (UInt64, Int16), (Bool, Int32))
        @test agrees_everywhere(f, types...)
    end
    for f in (-, ~, abs, sign, isodd, count_ones, leading_zeros, trailing_zeros, Float32, Int16, x -> x % UInt8,
              x -> x^3), T in (Int32, UInt64)
        @test agrees_everywhere(f, T)
    end
    for f in (+, -, *, &, |, xor, max, <, ^)
        @test agrees_everywhere(f, Bool, Bool)
    end
    for T in (UInt8, Int16, UInt32, Int64, UInt64)
        @test agrees_everywhere(x -> (bswap(x), bitreverse(x), bitrotate(x, 3)), T)
        @test agrees_everywhere((x, y) -> Base.mul_with_overflow(x, y)[2], T, T)
    end
    @test agrees_everywhere(hash, Int64)
    @test agrees_everywhere(^, Int32, Int8)
    @test agrees_everywhere(!, Bool)
end

@testset "floats" begin
    for f in (-, /, min, max, rem, mod, copysign, isless, isequal, <=), T in (Float16, Float32, Float64)
        @test agrees_everywhere(f, T, T)
    end
    for f in (+, *, <, ==), types in ((Float32, Int64), (Bool, Float64), (Float16, Float64))
        @test agrees_everywhere(f, types...)
    end
    for f in (round, floor, trunc, sign, signbit, isfinite, sqrt, inv, nextfloat, Float16, Int32, x -> round(Int, x),
              x -> x + 0, x -> 0 - x, x -> x * 0, x -> x^2, x -> clamp(x, 0, 1)), T in (Float32, Float64)
        @test agrees_everywhere(f, T)
    end
    for f in (exp, expm1, exp2, log, log1p, log2, log10, sin, cos, tan, tanh, cbrt, asin, acos, atan, sinh, cosh, asinh,
              acosh, atanh, sinpi), T in (Float32, Float64)
        @test agrees_everywhere(f, T; by=are_close)
    end
    for (f, types...) in ((^, Float32, Float32), (^, Float64, Int8), (^, Float32, Int8), (atan, Float64, Float64),
                          (hypot, Float32, Float32), (hypot, Float64, Float64))
        @test agrees_everywhere(f, types...; by=are_close)
    end
    @test nearly_agrees(x -> @fastmath(exp.(x) .+ log.(x) .* tanh.(x) .^ x), rand(Float32, 9))
    @test agrees_everywhere(fma, Float32, Float32, Float32)
end

@testset "complex numbers" for T in (ComplexF32, ComplexF64)
    for f in (+, *, ==), U in (T, Float32)
        @test agrees_everywhere(f, T, U)
    end
    for f in (abs, abs2, angle, conj, inv, sqrt, exp, log, sin, z -> z^5, z -> (z + 5) / (z - 7im), z -> cis(real(z)))
        @test agrees_everywhere(f, T; by=are_close)
    end
end

struct Affine
    scale::Float32
    shift::Int
end
(f::Affine)(x::Float32) = f.scale * x + f.shift

function escape_time(c::Complex; limit=20)
    z = zero(c)
    for turn in 1:limit
        z = z^2 + c
        abs2(z) > 4 && return turn
    end
    return 0
end

const WEIGHTS = (0.5f0, 2.0f0, -1.0f0)
not_constant = 2
redefined(x) = x + 1

@testset "functions" begin
    a = randn(Float32, 50)
    @test agrees(x -> Affine(2, 3).(x), a)
    @test agrees(x -> map(v -> v < -1 ? -v : v > 0 && v < 1 || v > 2 ? v * v : one(v), x), a)
    @test agrees(x -> (v -> escape_time(v; limit=12)).(x), randn(ComplexF32, 50))
    @test agrees(x -> (v -> evalpoly(v, (1, 2, 3)) > 2 ? (v, -v) : (2v, v)).(x), a)
    @test agrees(x -> (i -> WEIGHTS[i] + sum(WEIGHTS)).(x), rand(1:3, 9))
    @test agrees((table, x) -> map(i -> table[i, end], x), rand(4, 2), rand(1:4, 9))
    @test agrees(x -> x .+ 1, ['a', 'é'])
    @test agrees(x -> x .* π .+ (v -> v isa Float32).(x), a)
    @test Array((v -> v > 0 ? v : 0).(TenonArray(a))) == max.(a, 0)
    @test agrees(x -> redefined.(x), a)
    @eval redefined(x) = x + 2
    @test invokelatest(agrees, x -> redefined.(x), a)
end

@testset "shapes" begin
    for _ in 1:25
        dims = rand(0:4, rand(1:4))
        operand(T) = rand(T, Dims(rand((1, n, n)) for n in dims[1:rand(1:end)]))
        @test agrees((x, y, z) -> x .* y .- 2 .* z, operand(Float32), operand(Int16), operand(Bool))
        @test agrees((x, y) -> x .= y .+ x, rand(Float64, Dims(dims)), operand(Float32))
    end
    a = rand(3, 3)
    @test agrees(x -> x .+ (1:3) .* (0.1:0.2:0.5)' .- (4, 5, 6) .* Ref(2), a)
    @test agrees(x -> x .= 9:-2:5, a)
    @test agrees(x -> x .= 1, a)
    @test agrees(x -> x .+ 1, fill(2.0))
    @test agrees(x -> (2x - x / 3, -x, x + x', real(x), zero(x)), a)
    @test agrees((x, y) -> map(+, x, y), rand(3), rand(5))
    @test agrees((x, y) -> map!(abs2, x, y), a, rand(3, 3))
    @test_throws DimensionMismatch TenonArray(a) .+ Tenon.zeros(2)
    @test_throws DimensionMismatch Tenon.zeros(3) .= TenonArray(a)
end

@testset "one kernel, whatever the scalars" begin
    x, y = Tenon.rand(1000), Tenon.rand(1000)
    @test kernels_of(() -> sin.(x) .+ y) == 1
    @test Array(sin.(x) .+ y) ≈ sin.(Array(x)) .+ Array(y)
    step!(rate, n) = y .= (v -> v > rate ? v * rate : v / n).(x) .+ rate .* y
    @test kernels_of(() -> step!(0.5f0, 2)) == 1
    before = Tenon.statistics().programs
    for n in 1:5
        expected = (v -> v > 1.0f0 / n ? v * (1.0f0 / n) : v / n).(Array(x)) .+ 1.0f0 / n .* Array(y)
        @test Array(step!(1.0f0 / n, n)) == expected
    end
    @test Tenon.statistics().programs == before
end

@testset "exceptions" begin
    x = TenonArray([1, 0, -3])
    @test_throws Tenon.KernelException 6 .÷ x
    @test_throws Tenon.KernelException UInt8.(x)
    @test_throws Tenon.KernelException similar(x) .= x ./ 2
    @test_throws Tenon.KernelException (i -> WEIGHTS[i]).(x)
    @test_throws Tenon.KernelException (i -> x[i]).(x)
    @test_throws Tenon.KernelException (v -> v < 0 ? error("found $v") : v).(x)
    @test agrees(x -> (v -> v == 0 ? 0 : 6 ÷ v).(x), [1, 0, -3])
end

@testset "what cannot be traced" begin
    x, counter = TenonArray([1, 2]), Ref(0)
    for (f, reason) in ((v -> v + rand(), "TraceError"), (v -> (println(v); v), "TraceError"), (string, "TraceError"),
                        (v -> v * not_constant, "global variable `not_constant`"), (v -> counter[] += v, "setfield!"),
                        (v -> (while v > 1; v ÷= 2; end; v), "loop"), (v -> sum([v, v]), "TraceError"),
                        (v -> Int128(v), "Int128"), (v -> v > 1 ? v : nothing, "gives"), (v -> v * "a", "no method"))
        @test_throws reason f.(x)
    end
    @test_throws "make it a TenonArray" x .+ [1, 2]
    @test_throws "use copyto!" [1, 2] .= x
end
