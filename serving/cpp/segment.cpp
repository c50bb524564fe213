// Label one frame with a file from `msf export --onnx`, on ONNX Runtime. docs/robots.md has the commands.
//
// segment MODEL.onnx FRAME.ppm LABELS.pgm [DEPTH.pgm]
//
// The images are binary Netpbm without comments, at the size that the model was exported for. Depth is in millimetres.

#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

std::vector<uint8_t> read_netpbm(const std::string& path, const std::string& kind, int64_t width, int64_t height) {
  const bool is_colour = kind == "P6";
  std::ifstream file(path, std::ios::binary);
  std::string found_kind;
  int64_t found_width = 0, found_height = 0, white = 0;
  file >> found_kind >> found_width >> found_height >> white;
  std::vector<uint8_t> bytes(width * height * (is_colour ? 3 : 2));
  file.ignore(1).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
  if (!file || found_kind != kind || found_width != width || found_height != height ||
      white != (is_colour ? 255 : 65535)) {
    throw std::runtime_error(path + " must be " + (is_colour ? "an 8-bit PPM" : "a 16-bit PGM") + " of " +
                             std::to_string(width) + "x" + std::to_string(height) + ".");
  }
  return bytes;
}

void segment(const std::vector<std::string>& paths) {
  // ONNX Runtime would otherwise send usage data to its makers.
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  Ort::Env environment;
  Ort::Session session(environment, paths[0].c_str(), Ort::SessionOptions());

  // The inputs are rgb [1, height, width, 3] and, if the model uses it, depth [1, height, width].
  const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  const int64_t height = shape.at(1), width = shape.at(2);
  auto rgb = read_netpbm(paths[1], "P6", width, height);
  std::vector<float> metres(width * height, 0.0f);
  if (paths.size() > 3) {
    const auto bytes = read_netpbm(paths[3], "P5", width, height);
    for (size_t pixel = 0; pixel < metres.size(); ++pixel) {
      const int millimetres = bytes[2 * pixel] << 8 | bytes[2 * pixel + 1];
      metres[pixel] = millimetres == 65535 ? 0.0f : millimetres * 0.001f;
    }
  }

  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value inputs[] = {Ort::Value::CreateTensor(cpu, rgb.data(), rgb.size(), shape.data(), 4),
                               Ort::Value::CreateTensor(cpu, metres.data(), metres.size(), shape.data(), 3)};
  const char* input_names[] = {"rgb", "depth"};
  const char* output_names[] = {"labels"};
  const auto outputs = session.Run(Ort::RunOptions(), input_names, inputs, session.GetInputCount(), output_names, 1);

  std::ofstream labels(paths[2], std::ios::binary);
  labels << "P5\n" << width << " " << height << "\n255\n";
  labels.write(outputs[0].GetTensorData<char>(), width * height);
  if (!labels.flush()) throw std::runtime_error(paths[2] + " cannot be written.");

  // JSON, with the class names in the order of their ids.
  const auto info = session.GetModelMetadata().LookupCustomMetadataMapAllocated("info", Ort::AllocatorWithDefaultOptions());
  std::cout << (info ? info.get() : "") << "\n";
}

int main(int count, char** arguments) try {
  if (count < 4 || count > 5) throw std::runtime_error("Usage: segment MODEL.onnx FRAME.ppm LABELS.pgm [DEPTH.pgm]");
  segment({arguments + 1, arguments + count});
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
