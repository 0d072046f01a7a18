// Resident loops: instances that vote, one group with reductions, and a wide loop that only a grid could hold.
func.func @main(%many: tensor<4000xf32>, %few: tensor<25xf64>, %matrix: tensor<600x25xf64>, %wide: tensor<300000xf32>)
    -> (tensor<4000xf32>, tensor<25xf64>, tensor<300000xf32>) {
  %false = stablehlo.constant dense<false> : tensor<i1>
  %voted = stablehlo.while(%x = %many) : tensor<4000xf32>
  cond {
    %one = stablehlo.constant dense<1.0> : tensor<4000xf32>
    %large = stablehlo.compare GT, %x, %one : (tensor<4000xf32>, tensor<4000xf32>) -> tensor<4000xi1>
    %any = stablehlo.reduce(%large init: %false) applies stablehlo.or across dimensions = [0]
        : (tensor<4000xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %any : tensor<i1>
  } do {
    %next = stablehlo.log_plus_one %x : tensor<4000xf32>
    stablehlo.return %next : tensor<4000xf32>
  }

  %fitted = stablehlo.while(%w = %few) : tensor<25xf64>
  cond {
    %norm = stablehlo.dot_general %w, %w, contracting_dims = [0] x [0] : (tensor<25xf64>, tensor<25xf64>) -> tensor<f64>
    %one = stablehlo.constant dense<1.0> : tensor<f64>
    %large = stablehlo.compare GT, %norm, %one : (tensor<f64>, tensor<f64>) -> tensor<i1>
    stablehlo.return %large : tensor<i1>
  } do {
    %y = stablehlo.dot_general %matrix, %w, contracting_dims = [1] x [0]
        : (tensor<600x25xf64>, tensor<25xf64>) -> tensor<600xf64>
    %next = stablehlo.dot_general %matrix, %y, contracting_dims = [0] x [0]
        : (tensor<600x25xf64>, tensor<600xf64>) -> tensor<25xf64>
    stablehlo.return %next : tensor<25xf64>
  }

  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %smoothed = stablehlo.while(%x = %wide) : tensor<300000xf32>
  cond {
    %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
        : (tensor<300000xf32>, tensor<f32>) -> tensor<f32>
    %positive = stablehlo.compare GT, %sum, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %positive : tensor<i1>
  } do {
    %mirror = stablehlo.reverse %x, dims = [0] : tensor<300000xf32>
    %next = stablehlo.subtract %x, %mirror : tensor<300000xf32>
    stablehlo.return %next : tensor<300000xf32>
  }
  return %voted, %fitted, %smoothed : tensor<4000xf32>, tensor<25xf64>, tensor<300000xf32>
}
