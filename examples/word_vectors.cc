// Trains word vectors: the mean of the vectors around a word predicts it (CBOW), through a softmax
// on a Huffman tree. A step reads and writes only the rows of its words and of their paths.
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <random>
#include <span>

#include "skerry/rows/class_tree.h"
#include "skerry/rows/embedding.h"
#include "skerry/rows/hsigmoid.h"
#include "skerry/rows/optimizers.h"
#include "words/corpus.h"
#include "words/vectors.h"

namespace {

using skerry::Tensor;

struct Options {
  std::string text;
  std::string output = "build/word_vectors.txt";
  std::vector<std::string> near;
  std::string device = "cpu";
  int64_t width = 64;
  int64_t window = 2;
  int64_t min_count = 5;
  int64_t batch = 4096;
  int64_t epochs = 5;
  double lr = 0.1;
};

/// Some words, each with the bag of words around it. Training and held-out words never share a bag.
struct Batch {
  Batch(const skerry::Context& context, const words::Corpus& corpus,
        std::span<const int64_t> positions, int64_t window) {
    const std::vector<int32_t>& text = corpus.words;
    std::vector<int32_t> centres;
    std::vector<int32_t> starts;
    std::vector<int32_t> around;
    for (const int64_t at : positions) {
      centres.push_back(text[at]);
      starts.push_back(static_cast<int32_t>(around.size()));
      const int64_t last = std::min<int64_t>(at + window, std::ssize(text) - 1);
      for (int64_t i = std::max<int64_t>(at - window, 0); i <= last; ++i) {
        if (i != at && corpus.is_held_out[i] == corpus.is_held_out[at]) around.push_back(text[i]);
      }
    }
    labels = Tensor::from_values(context, centres, {std::ssize(centres)});
    ids = Tensor::from_values(context, around, {std::ssize(around)});
    bags.offsets = Tensor::from_values(context, starts, {std::ssize(starts)});
  }

  Tensor labels;
  Tensor ids;
  skerry::EmbeddingBagOptions bags;
};

/// A parameter, with the state of row-wise Adagrad.
struct Table {
  Table(const skerry::Context& context, const std::vector<float>& initial, int64_t width)
      : weight(Tensor::from_values(context, initial, {std::ssize(initial) / width, width})),
        sums(Tensor::zeros(context, {weight.shape()[0]}, skerry::DType::kFloat32)) {}

  void step(const skerry::Context& context, const skerry::Gradient& gradient, double lr) const {
    skerry::rowwise_adagrad_step(context, weight, gradient, sums, {.lr = lr, .eps = 1});
  }

  Tensor weight;
  Tensor sums;
};

class Model {
 public:
  Model(const skerry::Context& context, const std::vector<double>& counts, int64_t width,
        std::mt19937& random)
      : context_(context),
        tree_(skerry::ClassTree::huffman(context, counts)),
        words_(context, noise(std::ssize(counts) * width, random), width),
        nodes_(context, std::vector<float>((counts.size() - 1) * width), width),
        bias_(context, std::vector<float>(counts.size() - 1), 1) {}

  void train(const Batch& batch, double lr) const {
    const Tensor means = skerry::embedding_bag(context_, batch.ids, words_.weight, batch.bags);
    const int64_t samples = batch.labels.size();
    const Tensor ones = Tensor::from_values(context_, std::vector<float>(samples, 1), {samples, 1});
    const skerry::HSigmoidGradients grads = skerry::hsigmoid_loss_backward(
        context_, ones, means, batch.labels, tree_.num_classes(), nodes_.weight, softmax(batch));
    words_.step(context_,
                skerry::embedding_bag_backward(context_, grads.x, batch.ids, tree_.num_classes(),
                                               batch.bags),
                lr);
    nodes_.step(context_, grads.weight, lr);
    if (grads.bias) bias_.step(context_, *grads.bias, lr);
  }

  double total_loss(const Batch& batch) const {
    const Tensor means = skerry::embedding_bag(context_, batch.ids, words_.weight, batch.bags);
    const std::vector<float> losses =
        skerry::hsigmoid_loss(context_, means, batch.labels, tree_.num_classes(), nodes_.weight,
                              softmax(batch))
            .to_vector<float>();
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  }

  std::vector<float> vectors() const { return words_.weight.to_vector<float>(); }

 private:
  static std::vector<float> noise(int64_t count, std::mt19937& random) {
    std::vector<float> values(count);
    std::ranges::generate(values,
                          [&] { return std::uniform_real_distribution(-0.1F, 0.1F)(random); });
    return values;
  }

  skerry::HSigmoidOptions softmax(const Batch& batch) const {
    return {.bias = bias_.weight, .paths = tree_.paths(context_, batch.labels)};
  }

  skerry::Context context_;
  skerry::ClassTree tree_;
  Table words_;
  Table nodes_;
  Table bias_;
};

/// Calls `visit(batch, share of the positions that came before it)`.
template <class Visit>
void for_each_batch(const skerry::Context& context, const words::Corpus& corpus,
                    std::span<const int64_t> positions, const Options& options, Visit visit) {
  for (size_t first = 0; first < positions.size(); first += options.batch) {
    const size_t count = std::min<size_t>(options.batch, positions.size() - first);
    visit(Batch(context, corpus, positions.subspan(first, count), options.window),
          static_cast<double>(first) / static_cast<double>(positions.size()));
  }
}

/// The held-out loss of a model that knows only how common each word is.
double unigram_loss(const words::Corpus& corpus) {
  double total = 0;
  for (const int64_t at : corpus.held_out) {
    total -=
        std::log(corpus.counts[corpus.words[at]] / static_cast<double>(corpus.training.size()));
  }
  return total / static_cast<double>(corpus.held_out.size());
}

std::vector<float> train(const skerry::Context& context, const words::Corpus& corpus,
                         const Options& options) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  const Model model(context, corpus.counts, options.width, random);
  std::vector<int64_t> order = corpus.training;
  const bool shows_progress = isatty(STDERR_FILENO) != 0;
  fmt::print("{:>5}{:>15}{:>14}{:>18}\n", "epoch", "held-out loss", "unigram loss",
             "words per second");
  for (int64_t epoch = 0; epoch < options.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    std::ranges::shuffle(order, random);
    for_each_batch(context, corpus, order, options, [&](const Batch& batch, double done) {
      if (shows_progress) fmt::print(stderr, "{:>5}{:>14.0f}%\r", epoch + 1, 100 * done);
      model.train(batch, options.lr * (1 - (epoch + done) / options.epochs));
    });
    context.stream().synchronize();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    double loss = 0;
    for_each_batch(context, corpus, corpus.held_out, options,
                   [&](const Batch& batch, double) { loss += model.total_loss(batch); });
    fmt::print("{:>5}{:>15.3f}{:>14.3f}{:>18.0f}\n", epoch + 1, loss / corpus.held_out.size(),
               unigram_loss(corpus), order.size() / seconds.count());
    std::fflush(stdout);
  }
  return model.vectors();
}

/// The words that were asked for, or else some that are common but not the commonest.
std::vector<int64_t> words_to_show(const std::vector<std::string>& vocabulary,
                                   const Options& options) {
  std::vector<int64_t> shown;
  for (const std::string& word : options.near) {
    shown.push_back(std::ranges::find(vocabulary, word) - vocabulary.begin());
    if (shown.back() == std::ssize(vocabulary)) {
      throw std::runtime_error(fmt::format(
          "--near: '{}' is not among the words that occur {} times", word, options.min_count));
    }
  }
  const int64_t step = std::clamp<int64_t>(std::ssize(vocabulary) / 9, 1, 25);
  for (int64_t word = step; options.near.empty() && word <= 8 * step; word += step) {
    if (word < std::ssize(vocabulary)) shown.push_back(word);
  }
  return shown;
}

void run(const Options& options) {
  if (std::isnan(options.lr)) throw std::runtime_error("--lr must be a number");
  const skerry::Context context(skerry::find_device(options.device));
  const std::string name = options.text.empty() ? "the generated text" : options.text;
  const words::Corpus corpus(
      name, options.text.empty() ? words::generate_text() : words::read_text(options.text),
      options.min_count);
  const std::vector<int64_t> shown = words_to_show(corpus.vocabulary, options);
  if (std::error_code absent; std::filesystem::equivalent(options.text, options.output, absent)) {
    throw std::runtime_error("--output would overwrite the text, " + options.text);
  }
  words::check_writable(options.output);
  fmt::print("{}: {} distinct words; training on {}, with {} held out\n\n", name,
             corpus.vocabulary.size(), corpus.training.size(), corpus.held_out.size());

  const words::Vectors vectors{corpus.vocabulary, options.width, train(context, corpus, options)};
  fmt::print("\nnearest neighbours\n");
  for (const int64_t word : shown) {
    fmt::print("{:>14}: {}\n", corpus.vocabulary[word],
               fmt::join(vectors.neighbours(word, 4), " "));
  }
  vectors.save(options.output);
  fmt::print("\nvectors: {}\n", options.output);
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Trains word vectors on a text, and saves them in word2vec's text format.");
  app.option_defaults()->always_capture_default();
  app.add_option("text", options.text,
                 "A UTF-8 file with spaces between its words; without one, a text is generated");
  app.add_option("--output", options.output, "Where the vectors go");
  app.add_option("--near", options.near, "Print this word's neighbours; it may be repeated")
      ->allow_extra_args(false);
  app.add_option("--device", options.device, "cpu, or cuda in a CUDA build");
  const auto add_count = [&](const char* name, int64_t& value, int most, const char* help) {
    app.add_option(name, value, help)->check(CLI::Range(1, most));
  };
  add_count("--width", options.width, 4096, "Numbers in a vector");
  add_count("--window", options.window, 100, "Words of context on each side");
  add_count("--min-count", options.min_count, 1 << 30, "Rarer words are dropped");
  add_count("--batch", options.batch, 1 << 20, "Words in a step");
  add_count("--epochs", options.epochs, 1 << 20, "Passes over the text");
  app.add_option("--lr", options.lr, "The first learning rate, which falls to 0")
      ->check(CLI::Range(0.0, 10.0));
  CLI11_PARSE(app, argc, argv);
  try {
    run(options);
  } catch (const std::exception& error) {
    fmt::print(stderr, "word_vectors: {}\n", error.what());
    return 1;
  }
}
