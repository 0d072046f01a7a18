const STRUCTURES = (x -> Diagonal(x[:, 1]), UpperTriangular, UnitLowerTriangular, x -> LowerTriangular(x)', Symmetric,
                    x -> Hermitian(x, :L))

equals(f, args...) = agrees(f, args...; by=(==)) # but for the signs of zeros

@testset "structure $i" for (i, wrap) in enumerate(STRUCTURES)
    a, b = small(ComplexF32, 4, 4) + 9I, small(ComplexF32, 4, 4)
    @test equals((x, y) -> (wrap(x) * y, y * wrap(x), wrap(x) * y[:, 1], wrap(x) * wrap(y)), a, b)
    @test equals((x, y) -> (wrap(x) + y, 2wrap(x) - wrap(y), wrap(x) + I, im * I - wrap(x)), a, b)
    @test equals((x, y) -> (copyto!(y, wrap(x)), wrap(x)[:]), a, b)
    @test equals(x -> (sum(wrap(x)), wrap(x)[2:3, :], istriu(wrap(x)), istril(wrap(x)), wrap(x) == x), a)
    @test nearly_agrees((x, y) -> (wrap(x) \ y, y / wrap(x), wrap(x) \ y[:, 1], inv(wrap(x)), det(wrap(x))), a, b)
    @test equals((x, y) -> (dot(y, wrap(x), y), wrap(x) == wrap(x)), a, b[:, 1])
    @test Matrix(wrap(TenonArray(a))) == wrap(a) && occursin("im", repr("text/plain", wrap(TenonArray(a))))
end

@testset "writing to a structure" begin
    a = small(Float32, 3, 3)
    @test agrees(x -> (UpperTriangular(x) .*= 2; x), a)
    @test equals(x -> (d = Diagonal(x[:, 1]); rmul!(lmul!(d, lmul!(UpperTriangular(x), copy(x))), d)), a)
    @test_throws "structure" UpperTriangular(TenonArray(a)) .+= 1
    @test_throws SingularException(2) Diagonal(TenonArray([1.0, 0])) \ Tenon.ones(2)
    @test_throws SingularException(2) UpperTriangular(TenonArray([1.0 1; 1 0])) \ Tenon.ones(2)
end

@testset "triangles, diagonals and the identity" begin
    a, v = small(Float32, 4, 5), small(Float32, 3)
    @test agrees(x -> (triu(x), tril(x', -1), triu!(x, 2), diag(x, 2), istriu(x, 2), isdiag(x)), a)
    @test equals(x -> (diagm(x), diagm(1 => x, -2 => x), isdiag(diagm(x))), v)
    @test equals(x -> (x + I, 0.5I - x, one(x), isone(x), isone(one(x)), x == I), a[:, 1:4])
    @test equals(x -> (issymmetric(x), issymmetric(x'x)), a[:, 1:4])
    @test equals((x, y) -> (kron(x, x'), kron(y, y), kron(y, x), kron(Diagonal(y), x)), a, v)
    @test equals(y -> kron!(similar(y, length(y)^2), y, y), v)
    @test equals(y -> kron!(Diagonal(similar(y, length(y)^2)), Diagonal(y), Diagonal(y)).diag, v)
    @test_throws DimensionMismatch kron!(TenonArray(v), TenonArray(v), TenonArray(v))
    @test equals(x -> (Tridiagonal(x[1:2], x, x[2:3]) * x, hermitianpart(x * (x .+ 1)')), v)
    @test_throws "make it a TenonArray" TenonArray(a)[:, 1:4] + I(4)
    @test_throws DimensionMismatch TenonArray(a) + I
end
