@testset "conversion" begin
    for T in (Bool, Int8, UInt16, Int64, Float16, Float32, Float64, ComplexF32, Char), dims in ((), (0,), (3, 1, 2))
        a = rand(T, dims)
        @test Array(TenonArray(a)) == a
    end
    x = TenonArray([1 2; 3 4])
    @test x isa TenonMatrix{Int}
    @test Array(TenonArray{Float32}(x)) isa Matrix{Float32}
    @test Matrix{Float64}(x') == [1 3; 2 4]
    @test Array(TenonVector(1:3)) == [1, 2, 3]
    @test Array(TenonArray{Float32}(I, 2, 3)) == [1 0 0; 0 1 0]
    @test convert(TenonArray{Int}, x) === x
    @test Array(Tenon.zeros(2, 1)) == zeros(Float32, 2, 1)
    @test Array(Tenon.ones(Int8, (2,))) == ones(Int8, 2)
    @test Array(Tenon.fill(2.0im, 3)) == fill(2.0im, 3)
    @test_throws "cannot hold" TenonArray(["a"])
    @test_throws "cannot hold" TenonArray([(1, 2.0)])
    @test_throws ArgumentError TenonArray{Int}(undef, -1)
    @test_throws DimensionMismatch reshape(x, 3)
    @test_throws "out of memory" TenonArray{UInt8}(undef, 2^50)
end

@testset "sharing" begin
    x = TenonArray([1, 2, 3, 4])
    shared, copied, deep = reshape(x, 2, 2), copy(x), deepcopy((x, x))
    x .= 0
    deep[1] .+= 1
    @test Array(shared) == [0 0; 0 0]
    @test Array(copied) == [1, 2, 3, 4]
    @test Array(deep[2]) == [2, 3, 4, 5]
    Tenon.unsafe_free!(x)
    Tenon.unsafe_free!(x)
    @test_throws "freed" Array(shared)
    @test_throws "freed" shared .+ 1
end

@testset "reinterpret" begin
    a = rand(Float32, 4, 3)
    @test agrees(x -> (reinterpret(UInt32, x), reinterpret(UInt8, x) .+ 1, reinterpret(ComplexF32, x) .* im), a)
    @test agrees(x -> (reinterpret(Int64, x)[1, :] .= 0; x), a)
    @test agrees(x -> reinterpret(reshape, Float32, x)[2, :], rand(ComplexF32, 3))
    @test agrees(x -> (reinterpret(UInt16, view(x, 2:3, :)) .&= 0x3fff; x), a)
    @test_throws ArgumentError reinterpret(Int64, Tenon.zeros(3))
end

@testset "changing length" begin
    a = rand(Float32, 5)
    @test agrees(x -> (resize!(copy(x), 2), resize!(x, 8)[1:5]), a)
    @test agrees(x -> pushfirst!(push!(append!(append!(x, x), (1, 2)), 3), 4), a)
    @test agrees(x -> (empty!(copy(x)), filter!(>(0.5), x)), a)
    @test agrees(x -> insert!(deleteat!(keepat!(x, [1, 2, 4, 5]), 2), 3, 7), a)
    @test agrees(copy!, a, rand(Float32, 9))
end

@testset "saving" begin
    for T in (Bool, Float16, ComplexF32, Char), dims in ((), (0,), (30, 1, 2))
        a = rand(T, dims)
        x, io = TenonArray(a), IOBuffer()
        serialize(io, x)
        Tenon.unsafe_free!(x)
        restored = deserialize(seekstart(io))
        @test restored isa typeof(x) && Array(restored) == a
    end

    x, io = TenonArray([1 2; 3 4]), IOBuffer()
    serialize(io, (x, vec(x), x', view(x, :, 2), copy(x)))
    matrix, others... = deserialize(seekstart(io))
    matrix .*= 10
    @test map(Array, others) == ([10, 30, 20, 40], [10 30; 20 40], [20, 40], [1 2; 3 4])
    @test Array(x) == Array(deepcopy(x'))' == [1 2; 3 4]

    for f in (identity, adjoint, x -> view(x, 2, :))
        @test agrees(x -> sprint(write, f(x)) == sprint(write, f([1 2; 3 4])), [1 2; 3 4])
        @test agrees(x -> (read!(IOBuffer(UInt8.(1:32)), f(x)); x), [1 2; 3 4])
    end
    @test_throws EOFError read!(IOBuffer("short"), x)
    Tenon.unsafe_free!(x)
    @test_throws "freed" serialize(IOBuffer(), x)
end

@testset "show" begin
    a = Float32[1 2; 3 4]
    body(x) = split(repr("text/plain", x), '\n')[2:end]
    for f in (identity, vec, adjoint, x -> view(x, :, 1), x -> x[1:0])
        @test repr(f(TenonArray(a))) == repr(collect(f(a)))
        @test body(f(TenonArray(a))) == body(f(a))
    end
    @test startswith(repr("text/plain", TenonArray(a)), "2×2 TenonMatrix{Float32}:")
end

@testset "scalar indexing" begin
    x = TenonArray([1 2; 3 4])
    @test_throws "scalar indexing" x[1]
    @test_throws "scalar indexing" x[1, 2] = 0
    @test_throws r"`foreach` has no method.*scalar indexing" foreach(identity, x)
    @test_throws "`qr` has no method" qr(x, ColumnNorm())
    by_elements(x) = x[1] + x[2]
    @test_throws "`by_elements` has no method" by_elements(x)
    @allowscalar corner = x[2, 2]
    @test corner == 4
    Tenon.allowscalar(() -> x'[1, 2] = 9.0)
    @test Array(x) == [1 2; 9 4]
    @test_throws BoundsError @allowscalar x[5]
    @test_throws "scalar indexing" x[1]
end

@testset "tasks write the columns of one array" begin
    x = Tenon.zeros(Int, 100, 8)
    Threads.@threads for column in 1:8
        for turn in 1:200
            view(x, :, column) .+= TenonArray(fill(column, 100))
            turn % 100 == 0 && GC.gc(false)
        end
    end
    @test Array(x) == repeat(200 .* (1:8)', 100)
end
