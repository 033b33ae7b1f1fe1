from traits import Traits

TRAITS = {
    "BernoulliNB": Traits(indifferent_to=("unit",)),
    "MultinomialNB": Traits(indifferent_to=()),
    # Small whole numbers are codes, and any other value is one more category.
    "CategoricalNB": Traits(indifferent_to=(), accepts=("text", "dates", "infinite", "huge")),
    "MixedNB": Traits(accepts=("text", "dates"), other_meanings=("categorical numbers",)),
}
