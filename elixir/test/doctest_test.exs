defmodule Tenon.DoctestTest do
  # Doctests compare every printed digit with Nx.BinaryBackend's, which computes in f64 and rounds
  # once. LoweringTest checks each function that is excluded here in another way.
  use ExUnit.Case, async: true

  last_digit_of_f64 = ~w(acos acosh asinh cosh erfc exp expm1 log log1p sinh)a

  doctest Nx,
    except:
      for(name <- last_digit_of_f64, do: {name, 1}) ++
        [
          # Nx's own has only f32's accuracy.
          erf_inv: 1,
          # The last digit of an f32 differs.
          logsumexp: 2
        ]

  doctest Nx.LinAlg,
    except: [
      # The last digits of an f32 differ.
      cholesky: 1,
      determinant: 1,
      least_squares: 3,
      lu: 1,
      matrix_power: 2,
      pinv: 2,
      solve: 2,
      svd: 2,
      # So they do here, and a singular matrix gives infinities where Nx raises.
      triangular_solve: 3,
      # Some columns have the other sign, as in LAPACK.
      eigh: 2,
      qr: 2
    ]
end
