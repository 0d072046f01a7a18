// Both counter-based generators, keyed on the input's bits.
func.func @main(%seed: tensor<2x2xf32>) -> (tensor<5001xui32>, tensor<5001xui32>) {
  %key = stablehlo.bitcast_convert %seed : (tensor<2x2xf32>) -> tensor<2xui64>
  %next, %threefry = stablehlo.rng_bit_generator %key, algorithm = THREE_FRY
      : (tensor<2xui64>) -> (tensor<2xui64>, tensor<5001xui32>)
  %last, %philox = stablehlo.rng_bit_generator %next, algorithm = PHILOX
      : (tensor<2xui64>) -> (tensor<2xui64>, tensor<5001xui32>)
  return %threefry, %philox : tensor<5001xui32>, tensor<5001xui32>
}
