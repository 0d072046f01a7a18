// Products with ragged edges in f32, and in the two types that matrix units take.
func.func @main(%a: tensor<150x104xf32>, %b: tensor<104x136xf32>)
    -> (tensor<150x136xf32>, tensor<150x136xf32>, tensor<150x136xf32>) {
  %f32 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
      : (tensor<150x104xf32>, tensor<104x136xf32>) -> tensor<150x136xf32>
  %a_f16 = stablehlo.convert %a : (tensor<150x104xf32>) -> tensor<150x104xf16>
  %b_f16 = stablehlo.convert %b : (tensor<104x136xf32>) -> tensor<104x136xf16>
  %f16 = stablehlo.dot_general %a_f16, %b_f16, contracting_dims = [1] x [0]
      : (tensor<150x104xf16>, tensor<104x136xf16>) -> tensor<150x136xf32>
  %a_bf16 = stablehlo.convert %a : (tensor<150x104xf32>) -> tensor<150x104xbf16>
  %b_bf16 = stablehlo.convert %b : (tensor<104x136xf32>) -> tensor<104x136xbf16>
  %bf16 = stablehlo.dot_general %a_bf16, %b_bf16, contracting_dims = [1] x [0]
      : (tensor<150x104xbf16>, tensor<104x136xbf16>) -> tensor<150x136xf32>
  return %f32, %f16, %bf16 : tensor<150x136xf32>, tensor<150x136xf32>, tensor<150x136xf32>
}
