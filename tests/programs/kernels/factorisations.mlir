// Each routine of the factorisations, with the most registers that it takes.
func.func @main(%a: tensor<64x64xf32>, %b: tensor<2x40x32xf64>, %c: tensor<4x4xcomplex<f64>>)
    -> (tensor<64x64xf32>, tensor<2x40x32xf64>, tensor<2x40x32xf64>, tensor<4x4xcomplex<f64>>) {
  %u = stablehlo.cholesky %a, lower = false : tensor<64x64xf32>
  %x = "stablehlo.triangular_solve"(%u, %a) {left_side = true, lower = false, unit_diagonal = false,
      transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %lu:3 = stablehlo.custom_call @LuDecomposition(%b)
      : (tensor<2x40x32xf64>) -> (tensor<2x40x32xf64>, tensor<2x32xi32>, tensor<2x40xi32>)
  %qr:2 = stablehlo.custom_call @Qr(%b) : (tensor<2x40x32xf64>) -> (tensor<2x40x32xf64>, tensor<2x32xf64>)
  %t = stablehlo.custom_call @TenonSchur(%c) : (tensor<4x4xcomplex<f64>>) -> tensor<4x4xcomplex<f64>>
  return %x, %lu#0, %qr#0, %t : tensor<64x64xf32>, tensor<2x40x32xf64>, tensor<2x40x32xf64>, tensor<4x4xcomplex<f64>>
}
