// Scans along and across memory, a sort of short rows and of one long row, a top-k, and FFTs of both precisions,
// of a prime length and of one that takes passes.
func.func @main(%rows: tensor<512x1024xf32>, %long: tensor<1000000xf32>, %signals: tensor<64x360xcomplex<f32>>,
                %wide: tensor<64x1024xf64>, %prime: tensor<8x131xcomplex<f32>>, %many: tensor<32768xcomplex<f32>>)
    -> (tensor<512x1024xf32>, tensor<512x1024xf32>, tensor<512x1024xf32>, tensor<1000000xf32>, tensor<512x8xf32>,
        tensor<64x360xcomplex<f32>>, tensor<64x513xcomplex<f64>>, tensor<8x131xcomplex<f32>>,
        tensor<32768xcomplex<f32>>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %along = "stablehlo.reduce_window"(%rows, %zero) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {window_dimensions = array<i64: 1, 1024>, padding = dense<[[0, 0], [1023, 0]]> : tensor<2x2xi64>}
      : (tensor<512x1024xf32>, tensor<f32>) -> tensor<512x1024xf32>
  %across = "stablehlo.reduce_window"(%rows, %zero) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {window_dimensions = array<i64: 512, 1>, padding = dense<[[511, 0], [0, 0]]> : tensor<2x2xi64>}
      : (tensor<512x1024xf32>, tensor<f32>) -> tensor<512x1024xf32>

  %sorted_rows = "stablehlo.sort"(%rows) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %less = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %less : tensor<i1>
  }) {dimension = 1 : i64, is_stable = true} : (tensor<512x1024xf32>) -> tensor<512x1024xf32>
  %sorted = "stablehlo.sort"(%long) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %less = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64, is_stable = true} : (tensor<1000000xf32>) -> tensor<1000000xf32>
  %tops, %places = chlo.top_k(%rows, k = 8) : tensor<512x1024xf32> -> (tensor<512x8xf32>, tensor<512x8xi32>)

  %spectra = stablehlo.fft %signals, type = FFT, length = [360]
      : (tensor<64x360xcomplex<f32>>) -> tensor<64x360xcomplex<f32>>
  %halves = stablehlo.fft %wide, type = RFFT, length = [1024] : (tensor<64x1024xf64>) -> tensor<64x513xcomplex<f64>>
  %chirped = stablehlo.fft %prime, type = FFT, length = [131]
      : (tensor<8x131xcomplex<f32>>) -> tensor<8x131xcomplex<f32>>
  %passed = stablehlo.fft %many, type = IFFT, length = [32768]
      : (tensor<32768xcomplex<f32>>) -> tensor<32768xcomplex<f32>>

  return %along, %across, %sorted_rows, %sorted, %tops, %spectra, %halves, %chirped, %passed
      : tensor<512x1024xf32>, tensor<512x1024xf32>, tensor<512x1024xf32>, tensor<1000000xf32>, tensor<512x8xf32>,
        tensor<64x360xcomplex<f32>>, tensor<64x513xcomplex<f64>>, tensor<8x131xcomplex<f32>>,
        tensor<32768xcomplex<f32>>
}
