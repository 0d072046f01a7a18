@testset "random reductions" for case in 1:60
    Random.seed!(1000SEED + case) # each test set would otherwise start alike
    f, types = rand((sum => (Bool, Int8, Float32, ComplexF64), prod => (Int16, Complex{Int}),
                     maximum => (UInt8, Float32), minimum => (Bool, Float64), any => (Bool,), all => (Bool,),
                     count => (Bool,), findmax => (Float32,), argmin => (Int8,)))
    a = small(rand(types), rand((1, 2, 5, 17), rand(1:3))...)
    dims = rand((:, rand(1:4), (1, 3), (2, 1)))
    @test agrees(x -> f(x; dims), a)
end

@testset "NaN and zeros" for a in ([1, NaN, -Inf], [-0.0, 0.0, -0.0], [0.0f0, -0.0f0], Float16[-Inf, -2])
    @test agrees(x -> (maximum(x), minimum(x), extrema(x), findmax(x), findmin(x)), a)
    @test agrees(x -> (x == x, isequal(x, x)), a)
end

@testset "mapreduce" begin
    a, b = small(Float32, 7, 5), small(Int8, 7, 5)
    @test agrees(x -> sum(abs2, x'; dims=1), a)
    @test agrees((x, y) -> mapreduce(*, +, x, y; dims=2, init=1.0), a, b)
    @test agrees(x -> (reduce(+, x), reduce(+, x; init=0), reduce(xor, x)), fill(Int8(100), 5))
    @test agrees(x -> maximum(view(x, 2:3, :); init=2.5f0), a)
    @test agrees(x -> (count(>(0), x), any(isnan, x), all(<(9), x), 2 in x), a)
    @test agrees(x -> sum(Broadcast.instantiate(Broadcast.broadcasted(*, x, x))), a)
    @test agrees((r, x) -> sum!(r, x), ones(7), a)
    @test agrees((r, x) -> maximum!(abs, r, x), ones(Float32, 1, 5), a)
    @test agrees(x -> (findfirst(>(1), x), findlast(>(1), x), findfirst(>(9), x)), a)
    @test agrees(x -> (findnext(>(1), x, 9), findprev(>(1), x, 9), argmax(abs, x), allequal(x), hash(x)), vec(a))
    @test nearly_agrees(sum, rand(Float32, 5003))
    @test agrees(argmax, rand(Float32, 5003))
    @test_throws ArgumentError sum(TenonArray(a); dims=0)
end

@testset "an operator that does not commute" begin
    compose((a, b), (c, d)) = (a * c, b * c + d)
    steps = [(rand(Int), rand(Int)) for _ in 1:37, _ in 1:3]
    @test agrees(x -> reduce(compose, x), steps)
    @test agrees(x -> reduce(compose, x; dims=1, init=(3, 4)), steps)
    @test agrees(x -> accumulate(compose, x; dims=1), steps)
end

@testset "empty arrays" begin
    @test agrees(x -> (sum(x), prod(x), sum(x; dims=1), maximum(x; dims=2), count(>(0), x), all(>(0), x)), zeros(0, 3))
    @test_throws ArgumentError maximum(Tenon.zeros(0))
end

@testset "scans" begin
    @test agrees(cumsum, small(Int8, 1000))
    @test agrees(cumsum, small(Bool, 9))
    @test agrees(cumsum, small(Float32, 9))
    @test agrees(x -> cumsum(x; dims=2), small(ComplexF32, 3, 9, 2))
    @test agrees(x -> accumulate(+, x), small(Int, 3, 2))
    @test agrees(x -> cumprod(x; dims=1), small(Int, 5, 2))
    @test agrees(x -> accumulate(max, x; init=0.5), [-0.0, 1, 0, NaN, 2])
end
