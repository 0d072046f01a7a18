downloaded(xs...) = map(Array, xs)

@testset "Hermitian eigenproblems of $T" for T in (Float32, ComplexF64)
    a = randn(T, 6, 6)
    for wrap in (Hermitian, x -> Hermitian(x, :L), x -> x + x')
        values, vectors = downloaded(eigen(wrap(TenonArray(a)))...)
        @test values ≈ eigvals(wrap(a)) && vectors * Diagonal(values) * vectors' ≈ wrap(a)
    end
    @test nearly_agrees(x -> (eigvals(Hermitian(x)), eigvals(Hermitian(x), 2:3), eigmax(Hermitian(x))), a)
end

@testset "general eigenproblems of $T" for T in (Float32, ComplexF64)
    a = randn(T, 6, 6)
    values, vectors = downloaded(eigen(TenonArray(a))...)
    @test values ≈ eigvals(a) && a * vectors ≈ vectors * Diagonal(values)
    @test nearly_agrees(eigvals, triu(a))
end

@testset "SVD of $T, $dims" for T in (Float32, ComplexF64), dims in ((7, 4), (3, 5))
    a, b = randn(T, dims), randn(T, dims[1])
    u, s, v = downloaded(svd(TenonArray(a))...)
    @test s ≈ svdvals(a) && u * Diagonal(s) * v' ≈ a && u'u ≈ I && v'v ≈ I
    @test nearly_agrees((x, y) -> (svdvals(x), x \ y, svd(x) \ y, pinv(x), opnorm(x), cond(x), rank(x)), a, b)
    basis = Array(nullspace(TenonArray(a)))
    @test size(basis) == size(nullspace(a)) && norm(a * basis) < 1e-4
end

@testset "lost rank, and failures" begin
    @test nearly_agrees((x, y) -> (x \ y, rank(x)), [1.0 2; 2 4; 3 6], [1.0, 0, 2])
    @test_throws ArgumentError svd(TenonArray([1 NaN; 0 1]))
    @test_throws ArgumentError eigen(TenonArray([1 Inf; 0 1]))
end
