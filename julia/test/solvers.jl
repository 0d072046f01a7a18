@testset "LU of $T" for T in (Float32, ComplexF64)
    a, b = randn(T, 6, 6) + 3I[randperm(6), 1:6], randn(T, 6, 2)
    @test nearly_agrees((x, y) -> (x \ y, x' \ y[:, 1], y' / x, inv(x), det(x), logabsdet(x), x^-2), a, b)
    @test nearly_agrees((x, y) -> (f = lu(x); (f \ y, f' \ y, y' / f, det(f), inv(f), inv(qr(x)), inv(svd(x)))), a, b)
    for shaped in (a, a[:, 1:4], a[1:4, :])
        f = lu(TenonArray(shaped))
        @test Array(f.L * f.U) ≈ shaped[Array(f.p), :] ≈ Array(f.P) * shaped
        @test LinearAlgebra.ipiv2perm(Vector(f.ipiv), size(shaped, 1)) == Array(f.p)
    end
end

@testset "Cholesky of $T" for T in (Float32, ComplexF64)
    a, b = randn(T, 6, 6), randn(T, 6)
    a = Matrix(Hermitian(a * a' + I))
    @test nearly_agrees((x, y) -> (f = cholesky(x); (f.U, f.L, f \ y, det(f), logdet(f), inv(f))), a, b)
    @test nearly_agrees(x -> cholesky(Hermitian(x, :L)).L, a)
    a[4, 4] = -1
    @test agrees(x -> (isposdef(x), cholesky(x; check=false).info), a)
    @test_throws PosDefException(4) cholesky(TenonArray(a))
end

@testset "QR of $T" for T in (Float32, ComplexF64)
    a, b = randn(T, 7, 4), randn(T, 7, 2)
    @test nearly_agrees((x, y) -> (f = qr(x); (f.R, f.Q * y, f.Q' * y, y' * f.Q, f \ y, f \ y[:, 1])), a, b)
    q, r = qr(TenonArray(a))
    @test Array(TenonArray(q) * r) ≈ a && Matrix(q) ≈ Array(TenonArray(q))
end

@testset "other types, and failures" begin
    @test nearly_agrees((x, y) -> (x \ y, det(x), inv(x)), [1 2; 3 4], [1, 1])
    singular = TenonArray([1.0 2; 2 4])
    @test det(singular) == 0 && !issuccess(lu(singular; check=false))
    @test_throws SingularException(2) singular \ Tenon.ones(2)
    @test_throws SingularException inv(singular)
    @test_throws ArgumentError lu(TenonArray([1 NaN; 0 1]))
    @test_throws DimensionMismatch TenonArray([1.0 2; 3 4]) \ Tenon.ones(3)
    @test_throws DimensionMismatch det(Tenon.ones(2, 3))
    @test_throws "make it a TenonArray" singular \ [1, 2]
end
