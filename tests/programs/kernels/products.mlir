// Matrix units with an epilogue, tf32 with a transposed operand, f32 that no matrix unit may take, and a convolution.
func.func @main(%a: tensor<1024x512xbf16>, %b: tensor<512x768xbf16>, %bias: tensor<768xbf16>, %c: tensor<4x256x128xf32>,
                %odd: tensor<33x33xf32>, %image: tensor<8x28x28x64xf16>, %filters: tensor<3x3x64x128xf16>)
    -> (tensor<1024x768xbf16>, tensor<4x256x256xf32>, tensor<33x33xf32>, tensor<8x28x28x128xf16>) {
  %sums = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
      : (tensor<1024x512xbf16>, tensor<512x768xbf16>) -> tensor<1024x768xbf16>
  %biases = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<768xbf16>) -> tensor<1024x768xbf16>
  %biased = stablehlo.add %sums, %biases : tensor<1024x768xbf16>
  %layer = stablehlo.tanh %biased : tensor<1024x768xbf16>

  %gram = stablehlo.dot_general %c, %c, batching_dims = [0] x [0], contracting_dims = [2] x [2]
      : (tensor<4x256x128xf32>, tensor<4x256x128xf32>) -> tensor<4x256x256xf32>

  %square = stablehlo.dot_general %odd, %odd, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
      : (tensor<33x33xf32>, tensor<33x33xf32>) -> tensor<33x33xf32>

  %features = stablehlo.convolution(%image, %filters) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<8x28x28x64xf16>, tensor<3x3x64x128xf16>) -> tensor<8x28x28x128xf16>

  return %layer, %gram, %square, %features
      : tensor<1024x768xbf16>, tensor<4x256x256xf32>, tensor<33x33xf32>, tensor<8x28x28x128xf16>
}
