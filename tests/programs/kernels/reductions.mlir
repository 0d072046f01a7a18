// Rows that stay in registers, rows too long for that, columns, a row that is split, and two operands of odd types.
func.func @main(%short: tensor<4096x1024xf32>, %long: tensor<600x100000xf64>, %tall: tensor<2000x4096xi32>,
                %flags: tensor<5000000xi1>, %keys: tensor<30x700xbf16>, %marks: tensor<30x700xi8>)
    -> (tensor<4096x1024xf32>, tensor<600x100000xf64>, tensor<4096xi32>, tensor<i1>, tensor<30xi8>) {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %tops = stablehlo.reduce(%short init: %least) applies stablehlo.maximum across dimensions = [1]
      : (tensor<4096x1024xf32>, tensor<f32>) -> tensor<4096xf32>
  %top = stablehlo.broadcast_in_dim %tops, dims = [0] : (tensor<4096xf32>) -> tensor<4096x1024xf32>
  %lowered = stablehlo.subtract %short, %top : tensor<4096x1024xf32>

  %zero = stablehlo.constant dense<0.0> : tensor<f64>
  %sums = stablehlo.reduce(%long init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<600x100000xf64>, tensor<f64>) -> tensor<600xf64>
  %sum = stablehlo.broadcast_in_dim %sums, dims = [0] : (tensor<600xf64>) -> tensor<600x100000xf64>
  %shares = stablehlo.divide %long, %sum : tensor<600x100000xf64>

  %none = stablehlo.constant dense<0> : tensor<i32>
  %columns = stablehlo.reduce(%tall init: %none) applies stablehlo.add across dimensions = [0]
      : (tensor<2000x4096xi32>, tensor<i32>) -> tensor<4096xi32>

  %false = stablehlo.constant dense<false> : tensor<i1>
  %any = stablehlo.reduce(%flags init: %false) applies stablehlo.or across dimensions = [0]
      : (tensor<5000000xi1>, tensor<i1>) -> tensor<i1>

  %no_key = stablehlo.constant dense<0xFF80> : tensor<bf16>
  %no_mark = stablehlo.constant dense<0> : tensor<i8>
  %best:2 = "stablehlo.reduce"(%keys, %marks, %no_key, %no_mark) ({
  ^bb0(%key: tensor<bf16>, %mark: tensor<i8>, %other_key: tensor<bf16>, %other_mark: tensor<i8>):
    %wins = stablehlo.compare GT, %key, %other_key : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    %best_key = stablehlo.select %wins, %key, %other_key : tensor<i1>, tensor<bf16>
    %best_mark = stablehlo.select %wins, %mark, %other_mark : tensor<i1>, tensor<i8>
    stablehlo.return %best_key, %best_mark : tensor<bf16>, tensor<i8>
  }) {dimensions = array<i64: 1>}
      : (tensor<30x700xbf16>, tensor<30x700xi8>, tensor<bf16>, tensor<i8>) -> (tensor<30xbf16>, tensor<30xi8>)

  return %lowered, %shares, %columns, %any, %best#1
      : tensor<4096x1024xf32>, tensor<600x100000xf64>, tensor<4096xi32>, tensor<i1>, tensor<30xi8>
}
