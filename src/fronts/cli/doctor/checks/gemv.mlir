// A matrix times a vector, from each side.
func.func @main(%a: tensor<301x523xf32>, %x: tensor<523xf32>, %y: tensor<301xf32>)
    -> (tensor<301xf32>, tensor<523xf32>) {
  %ax = stablehlo.dot_general %a, %x, contracting_dims = [1] x [0]
      : (tensor<301x523xf32>, tensor<523xf32>) -> tensor<301xf32>
  %ya = stablehlo.dot_general %y, %a, contracting_dims = [0] x [0]
      : (tensor<301xf32>, tensor<301x523xf32>) -> tensor<523xf32>
  return %ax, %ya : tensor<301xf32>, tensor<523xf32>
}
