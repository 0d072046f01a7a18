function random_index(n)
    from, to = rand(1:n), rand(1:n)
    rand() < 0.3 && return rand((rand(1:n, rand(0:5)), rand(1:n, 2, 2), rand(Bool, n)))
    return rand((from, :, from:to, min(from, to):rand(2:3):n, max(from, to):-rand(1:3):1))
end

random_indices(dims) = rand() < 0.2 ? Any[random_index(prod(dims))] : Any[random_index(n) for n in dims]

const WRAPPERS = (identity, identity, x -> view(x, size(x, 1):-1:1, ntuple(_ -> :, ndims(x) - 1)...),
                  x -> ndims(x) <= 2 ? x' : PermutedDimsArray(x, (2, 3, 1)))

@testset "random indices" for case in 1:60
    Random.seed!(1000SEED + case) # each test set would otherwise start alike
    T, wrap = rand((Float32, ComplexF64)), rand(WRAPPERS)
    a = rand(T, Dims(rand(1:9, rand(1:3))))
    indices = random_indices(size(wrap(a)))
    all(index -> index isa Int, indices) && (indices[1] = indices[1]:indices[1])
    moved = rand(Bool) ? map(on_device, indices) : indices
    x, values = TenonArray(a), rand(T, length(wrap(a)[indices...]))
    @test Array(wrap(x)[moved...]) == wrap(a)[indices...]
    wrap(x)[moved...] = rand((values, TenonArray(values)))
    wrap(a)[indices...] = values
    @test Array(x) == a
end

@testset "masks and Cartesian indices" begin
    a = rand(Float32, 4, 3, 2)
    @test agrees(x -> x[x .> 0.5], a)
    @test agrees(x -> x[x .> 2], a)
    @test agrees(x -> (x[x .> 0.5] .= 0; x), a)
    @test agrees((x, mask) -> x[mask, 2], a, rand(Bool, 4, 3))
    @test agrees(x -> findall(>(0.5), x), a)
    @test agrees(x -> filter(<(0.5), x), a)
    @test agrees(x -> x[argmax(x; dims=2)], a)
    @test agrees(x -> x[[CartesianIndex(1, 2), CartesianIndex(4, 1)], :], a)
    @test agrees(x -> x[CartesianIndices((2:3, 1:2)), 2, 1:1], a)
    @test agrees((x, i) -> (x[i'], x[view(i, 2:2)], x[[]]), a, [3, 1])
    @test agrees((x, i) -> view(view(x, 2:4, 1, 1), i) .+ 1, a, [3, 1])
end

@testset "bounds" begin
    x = Tenon.zeros(3, 4)
    for indices in ((0:2, 1), (:, 5), (1:13,), ([1, 4], :), (TenonArray([0]), 1), (TenonArray([true, false]), :),
                    (TenonArray([CartesianIndex(4, 1)]),), (TenonArray([13]),))
        @test_throws BoundsError x[indices...]
        @test_throws BoundsError x[indices...] .= 1
    end
    @test_throws DimensionMismatch x[1:2, 1] = TenonArray([1, 2, 3])
    @test_throws BoundsError copyto!(x, Tenon.zeros(13))
end

@testset "overlaps" begin
    a = rand(Float32, 40, 40)
    @test agrees(x -> x .= x', a)
    @test agrees(x -> (@views x[2:end] .= x[1:end-1]; x), a)
    @test agrees(x -> (@views x[:, 1:2:end] .+= x[end:-1:1, 2:2:end]; x), a)
    @test agrees(x -> x .-= view(x, 1:1, :), a)
    @test agrees(reverse!, a)
    @test agrees(x -> x[x] = x .+ 1, randperm(100))
end

@testset "copies" begin
    a, b = rand(Float32, 3, 4), rand(Float32, 3, 2)
    @test agrees((x, y) -> (x[:, [4, 1]] = y; x), a, b)
    @test agrees(hcat, a, b)
    @test agrees(x -> [x; x], a)
    @test agrees(x -> vcat(vec(x), x[:, 1]), a)
    @test agrees(x -> cat(x, x; dims=3), a)
    @test agrees((x, y) -> ([x y; x y], [x; x;;; x; x], [x I; x 2I], [I y; I y]), a, b)
    @test agrees(v -> ([0; v; 1], [0 v'; v v*v'], stack([v, 2v]), stack([v, 2v]; dims=1)), a[:, 1])
    @test agrees(x -> (permutedims(x), copy(x'), copy(view(x, 2, :))), a)
    @test agrees(x -> permutedims(x, (3, 1, 2)), rand(2, 3, 4))
    @test agrees(x -> (reverse(x; dims=2), reverse(vec(x))), a)
    @test agrees(x -> (rotl90(x), rotr90(x), rot180(x), reverse(x[:], 2, 5), circshift!(x[:], 2)), a)
    @test agrees(x -> (replace(x, 0 => 9, 1 => 8), replace(v -> v > 0 ? v : -v, x)), small(Int, 9))
    @test agrees(x -> circshift(x, (1, -1)), a)
    @test agrees(x -> (repeat(x, 2, 3), repeat(x; inner=(2, 1), outer=(1, 1, 2))), a)
    @test agrees(copyto!, a, b)
    @test agrees((x, y) -> copyto!(x, 3, y, 2, 4), a, b)
    @test agrees(x -> copyto!(zeros(12), x), a; may_download=true)
    @test agrees(x -> (fill!(view(x, 2, :), 7); x), a)
end

@testset "a new offset compiles nothing" begin
    x = Tenon.zeros(5, 9)
    x[:, 1] = x[:, 2]
    before = Tenon.statistics().programs
    foreach(j -> x[:, j] = x[:, j+1], 2:8)
    @test Tenon.statistics().programs == before
end
