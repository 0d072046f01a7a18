func.func @main(%x: tensor<2x1x1125899906842623xbf16>, %zero: tensor<bf16>) -> tensor<1xbf16> {
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0, 2]
      : (tensor<2x1x1125899906842623xbf16>, tensor<bf16>) -> tensor<1xbf16>
  return %0 : tensor<1xbf16>
}
