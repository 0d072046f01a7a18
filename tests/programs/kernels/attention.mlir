// Attention with a bias, which becomes its hook, and the gradient of its keys.
func.func @main(%q: tensor<16x512x64xbf16>, %k: tensor<16x512x64xbf16>, %v: tensor<16x512x64xbf16>,
                %bias: tensor<16x512x512xf32>, %u: tensor<16x512x64xbf16>)
    -> (tensor<16x512x64xbf16>, tensor<16x512x64xbf16>) {
  %products = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2]
      : (tensor<16x512x64xbf16>, tensor<16x512x64xbf16>) -> tensor<16x512x512xf32>
  %scores = stablehlo.add %products, %bias : tensor<16x512x512xf32>

  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %tops = stablehlo.reduce(%scores init: %least) applies stablehlo.maximum across dimensions = [2]
      : (tensor<16x512x512xf32>, tensor<f32>) -> tensor<16x512xf32>
  %top = stablehlo.broadcast_in_dim %tops, dims = [0, 1] : (tensor<16x512xf32>) -> tensor<16x512x512xf32>
  %lowered = stablehlo.subtract %scores, %top : tensor<16x512x512xf32>
  %powers = stablehlo.exponential %lowered : tensor<16x512x512xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [2]
      : (tensor<16x512x512xf32>, tensor<f32>) -> tensor<16x512xf32>
  %sum = stablehlo.broadcast_in_dim %sums, dims = [0, 1] : (tensor<16x512xf32>) -> tensor<16x512x512xf32>
  %shares = stablehlo.divide %powers, %sum : tensor<16x512x512xf32>

  %weights = stablehlo.convert %shares : (tensor<16x512x512xf32>) -> tensor<16x512x512xbf16>
  %mixed = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1]
      : (tensor<16x512x512xbf16>, tensor<16x512x64xbf16>) -> tensor<16x512x64xbf16>

  %pulls = stablehlo.dot_general %u, %v, batching_dims = [0] x [0], contracting_dims = [2] x [2]
      : (tensor<16x512x64xbf16>, tensor<16x512x64xbf16>) -> tensor<16x512x512xf32>
  %gains = stablehlo.multiply %shares, %pulls : tensor<16x512x512xf32>
  %deltas = stablehlo.reduce(%gains init: %zero) applies stablehlo.add across dimensions = [2]
      : (tensor<16x512x512xf32>, tensor<f32>) -> tensor<16x512xf32>
  %delta = stablehlo.broadcast_in_dim %deltas, dims = [0, 1] : (tensor<16x512xf32>) -> tensor<16x512x512xf32>
  %losses = stablehlo.multiply %shares, %delta : tensor<16x512x512xf32>
  %slopes = stablehlo.subtract %gains, %losses : tensor<16x512x512xf32>
  %rounded = stablehlo.convert %slopes : (tensor<16x512x512xf32>) -> tensor<16x512x512xbf16>
  %gradient = stablehlo.dot_general %rounded, %q, batching_dims = [0] x [0], contracting_dims = [1] x [1]
      : (tensor<16x512x512xbf16>, tensor<16x512x64xbf16>) -> tensor<16x512x64xbf16>
  return %mixed, %gradient : tensor<16x512x64xbf16>, tensor<16x512x64xbf16>
}
