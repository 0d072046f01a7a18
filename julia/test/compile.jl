# Calls the compiled function twice, on new values, and also compares what it leaves in its arguments.
function compiles(f, args...)
    Base.@nospecialize f args
    compiled = @compile f(map(on_device, args)...)
    before = Tenon.statistics().programs
    return all((args, map(x -> x isa Array ? reverse(x) : x, args))) do given
        found, expected = map(on_device, given), deepcopy(given)
        are_close((f(expected...), expected), on_host((compiled(found...), found)))
    end && Tenon.statistics().programs == before
end

function kernels_in(f, args...)
    compiled = @compile f(args...)
    return kernels_of(() -> compiled(args...))
end

function diffuse!(u, v, steps)
    for _ in 1:steps
        @views @. v[2:end-1] = u[2:end-1] + 0.25f0 * (u[1:end-2] - 2u[2:end-1] + u[3:end])
        u, v = v, u
    end
    return u
end

function descend!(model, x, y, rate)
    hidden = tanh.(model.w1 * x .+ model.b)
    miss = model.w2 * hidden .- y
    back = (model.w2' * miss) .* (1 .- hidden .^ 2)
    model.w2 .-= rate .* (miss * hidden')
    mul!(model.w1, back, x', -rate, true)
    model.b .-= rate .* vec(sum(back; dims=2))
    return mean(abs2, miss)
end

@testset "straight lines" begin
    a, v = rand(Float32, 5, 5) + 5I, rand(Float32, 5)
    @test compiles((x, y) -> (z = x * y; (; z, total=sum(z) / norm(y), top=maximum(x; dims=1))), a, v)
    @test compiles((x, y) -> (y .= x \ y; x[:, 1] .= sort(y); cumsum(y)), a, v)
    @test compiles(x -> (y = fill!(similar(x), 1); y[[1, 3]] .+= x[2:3]; (y, findmax(x), sqrt(var(x)))), v)
    @test compiles(x -> map(e -> e > mean(1:2) / 3 ? e : zero(e), x) .- (m = mean(x); (e -> e * m).(x)), v)
    @test kernels_in(x -> exp.(x) * 2 + abs.(x), TenonArray(v)) == 1
end

@testset "arguments" begin
    model = (w1=randn(Float32, 4, 3), b=zeros(Float32, 4), w2=randn(Float32, 2, 4))
    x, y, moved = randn(Float32, 3, 8), randn(Float32, 2, 8), map(TenonArray, model)
    step = @compile descend!(moved, TenonArray(x), TenonArray(y), Tenon.Scalar(0.0f0))
    before = Tenon.statistics().programs
    for rate in (0.01f0, 0.02f0)
        @test step(moved, TenonArray(x), TenonArray(y), Tenon.Scalar(rate)) ≈ descend!(model, x, y, rate)
    end
    @test Array(moved.w1) ≈ model.w1 && Tenon.statistics().programs == before

    v = TenonArray([1, 2])
    add! = @compile ((p, q; times) -> p .+= times .* q)(v, copy(v); times=1)
    @test add!(v, TenonArray([1, 1]); times=1) === v && Array(v) == [2, 3]
    @test Array(add!(v, v; times=2)) == [6, 9]
    @test Array(add!(TenonArray([1.5]), TenonArray([1]); times=2)) == [3.5]
end

const TOTAL = TenonArray([0])

@testset "globals, uploads and random numbers" begin
    count! = @compile (x -> (TOTAL .+= x; TenonArray([5]) .+= x))(TenonArray([0]))
    @test [Array(count!(TenonArray([i]))) for i in 1:2] == [[6], [7]] && Array(TOTAL) == [3]
    @test_throws "both an argument and a global" count!(TOTAL)
    draw = @compile Tenon.rand(3)
    Tenon.seed!(1)
    expected = [Tenon.rand(3), Tenon.rand(3)]
    Tenon.seed!(1)
    @test [draw(3), draw(3)] == expected && allunique(map(Array, expected))
end

@testset "loops" begin
    a = rand(Float32, 12)
    for steps in (3, 7, 8, 40, 41)
        @test compiles(diffuse!, a, copy(a), steps)
    end
    @test allequal(steps -> kernels_in(diffuse!, TenonArray(a), TenonArray(a), steps), (100, 1000))
    function nested(x, table)
        first = x
        for i in 1:10
            for j in 1:9
                x = x .* 0.5f0 .+ Float32(sin(i * j)) .* first
            end
            table[:, i] = x
        end
        return x
    end
    @test compiles(nested, a, zeros(Float32, 12, 10))
    @test kernels_in(nested, TenonArray(a), Tenon.zeros(12, 10)) < 30
    @test compiles(x -> (kept = [x = sin.(x) for _ in 1:20]; (kept[3], kept[17], x)), a)
    @test compiles(x -> (y = z = x; foreach(_ -> (x, y, z) = (y, z, x .* 0.5f0 .+ z), 1:20); (x, z)), a)
end

function conjugate_gradients(a, b)
    x, r, p, steps = zero(b), b, b, 0
    size = dot(r, r)
    Tenon.@trace while (size > 1.0f-8) & (steps < 50)
        image = a * p
        step = size / dot(p, image)
        x .+= step .* p
        r = r .- step .* image
        size, old = dot(r, r), size
        p = r .+ (size / old) .* p
        steps += 1
    end
    return x, steps < 50
end

@testset "loops that end when the data says" begin
    a = randn(Float32, 6, 6)
    @test compiles(conjugate_gradients, a'a + 6I, rand(Float32, 6))
    @test compiles(conjugate_gradients, a, zeros(Float32, 6))
    @test nearly_agrees(conjugate_gradients, a'a + 6I, rand(Float32, 6))
    function relax!(x, total)
        other = zero(x)
        Tenon.@trace while maximum(x) > 0.01f0
            for i in 1:8
                @. total = total + i * x
            end
            other .= x ./ 2
            x, other = other, x
        end
        return x
    end
    @test compiles(relax!, rand(Float32, 6), zeros(Float32, 6))
    @test_throws ArgumentError @macroexpand Tenon.@trace while true; break; end
end

@testset "failures" begin
    v = TenonArray([4, 2])
    divide = @compile (x -> (foreach(_ -> x .= 8 .÷ x, 1:20); x))(v)
    @test Array(divide(v)) == [4, 2]
    @test_throws Tenon.KernelException divide(TenonArray([9, 1]))
    @test_throws BoundsError (@compile getindex(v, v))(v, v)
    @test_throws SingularException (@compile inv(Tenon.ones(2, 2)))(Tenon.ones(2, 2))
    @test_throws "reads an array on the host" @compile Array(v)
    @test_throws "needs the value" @compile (x -> sum(x) > 0 ? x : -x)(v)
    @test_throws "needs the value" @compile (x -> x[x .> 0])(v)
    @test_throws "changes an argument" @compile (box -> box[] = 2box[])(Ref(v))
    @test_throws "same numbers" @compile (x -> rand!(Xoshiro(1), x))(v)
    leaked = Ref{Any}()
    @eval leak(x) = ($leaked[] = 2x; nothing)
    invokelatest(Tenon.compile, invokelatest(() -> leak), v)
    @test_throws "no values outside" Array(leaked[])
end
