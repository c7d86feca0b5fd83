# The manual as a site with search: `make docs` writes it to site/.
site_name: feedline
site_description: Fast, exactly resumable training batches from the files you already have
strict: true
use_directory_urls: false
hooks: [tools/site.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
plugins: [search]
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
not_in_nav: |
  /examples/*.md
  /LICENSE.md
nav:
  - feedline: index.md
  - Guides:
      - fine-tuning.md
      - pretraining.md
      - images.md
      - tables.md
      - text.md
      - Examples: examples.md
  - Basics:
      - datasets.md
      - loader.md
      - ranks-and-resuming.md
      - workers.md
      - command-line.md
  - Files:
      - formats.md
      - csv-and-json.md
      - folders-and-arrays.md
      - tfrecord.md
      - remote-files.md
      - writing.md
  - Trainers and clusters:
      - lightning.md
      - accelerate.md
      - hugging-face-trainer.md
      - scale.md
      - ray.md
  - Moving over:
      - from-pytorch.md
      - from-tf-data.md
      - from-podium.md
      - from-libai.md
      - from-hasktorch.md
  - About:
      - speed.md
      - limits.md
      - upgrading.md
      - architecture.md
  - Reference:
      - reference/feedline.md
      - reference/image.md
      - reference/lm.md
      - reference/text.md
      - reference/torch.md
