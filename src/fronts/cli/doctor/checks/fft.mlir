// A real transform of mixed radices in two dimensions.
func.func @main(%x: tensor<3x20x96xf32>) -> tensor<3x20x49xcomplex<f32>> {
  %y = stablehlo.fft %x, type = RFFT, length = [20, 96] : (tensor<3x20x96xf32>) -> tensor<3x20x49xcomplex<f32>>
  return %y : tensor<3x20x49xcomplex<f32>>
}
