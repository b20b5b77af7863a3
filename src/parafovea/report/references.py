"""The works that Methods may cite, by their in-text citation."""

REFERENCES = {
    "Arbeláez et al., 2011": "Arbeláez, P., Maire, M., Fowlkes, C., & Malik, J. (2011). Contour "
    "detection and hierarchical image segmentation. IEEE Transactions on Pattern Analysis and "
    "Machine Intelligence, 33(5), 898–916.",
    "Deza & Konkle, 2020": "Deza, A., & Konkle, T. (2020). Emergent properties of foveated "
    "perceptual systems. arXiv:2006.07991.",
    "Deza et al., 2019": "Deza, A., Jonnalagadda, A., & Eckstein, M. P. (2019). Towards metamerism "
    "via foveated style transfer. International Conference on Learning Representations.",
    "Ding et al., 2022": "Ding, K., Ma, K., Wang, S., & Simoncelli, E. P. (2022). Image quality "
    "assessment: Unifying structure and texture similarity. IEEE Transactions on Pattern Analysis "
    "and Machine Intelligence, 44(5), 2567–2581.",
    "Freeman & Simoncelli, 2011": "Freeman, J., & Simoncelli, E. P. (2011). Metamers of the "
    "ventral stream. Nature Neuroscience, 14(9), 1195–1201.",
    "Geisler & Perry, 1998": "Geisler, W. S., & Perry, J. S. (1998). Real-time foveated "
    "multiresolution system for low-bandwidth video communication. Proceedings of SPIE, 3299, "
    "294–305.",
    "He et al., 2016": "He, K., Zhang, X., Ren, S., & Sun, J. (2016). Deep residual learning for "
    "image recognition. IEEE Conference on Computer Vision and Pattern Recognition, 770–778.",
    "Holm, 1979": "Holm, S. (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics, 6(2), 65–70.",
    "Huang & Belongie, 2017": "Huang, X., & Belongie, S. (2017). Arbitrary style transfer in "
    "real-time with adaptive instance normalization. IEEE International Conference on Computer "
    "Vision, 1501–1510.",
    "Krizhevsky et al., 2012": "Krizhevsky, A., Sutskever, I., & Hinton, G. E. (2012). ImageNet "
    "classification with deep convolutional neural networks. Advances in Neural Information "
    "Processing Systems, 1097–1105.",
    "Larson & Loschky, 2009": "Larson, A. M., & Loschky, L. C. (2009). The contributions of "
    "central versus peripheral vision to scene gist recognition. Journal of Vision, 9(10), 6.",
    "Loshchilov & Hutter, 2019": "Loshchilov, I., & Hutter, F. (2019). Decoupled weight decay "
    "regularization. International Conference on Learning Representations.",
    "Mölder et al., 2021": "Mölder, F., Jablonski, K. P., Letcher, B., et al. (2021). Sustainable "
    "data analysis with Snakemake. F1000Research, 10, 33.",
    "Paszke et al., 2019": "Paszke, A., Gross, S., Massa, F., et al. (2019). PyTorch: An "
    "imperative style, high-performance deep learning library. Advances in Neural Information "
    "Processing Systems, 32.",
    "Simonyan & Zisserman, 2015": "Simonyan, K., & Zisserman, A. (2015). Very deep convolutional "
    "networks for large-scale image recognition. International Conference on Learning "
    "Representations.",
    "Vallat, 2018": "Vallat, R. (2018). Pingouin: Statistics in Python. Journal of Open Source "
    "Software, 3(31), 1026.",
    "Wang et al., 2004": "Wang, Z., Bovik, A. C., Sheikh, H. R., & Simoncelli, E. P. (2004). Image "
    "quality assessment: From error visibility to structural similarity. IEEE Transactions on "
    "Image Processing, 13(4), 600–612.",
    "Wightman, 2019": "Wightman, R. (2019). PyTorch Image Models [Computer software]. "
    "https://github.com/huggingface/pytorch-image-models",
    "Zhang et al., 2018": "Zhang, R., Isola, P., Efros, A. A., Shechtman, E., & Wang, O. (2018). "
    "The unreasonable effectiveness of deep features as a perceptual metric. IEEE Conference on "
    "Computer Vision and Pattern Recognition, 586–595.",
    "Zhou et al., 2018": "Zhou, B., Lapedriza, A., Khosla, A., Oliva, A., & Torralba, A. (2018). "
    "Places: A 10 million image database for scene recognition. IEEE Transactions on Pattern "
    "Analysis and Machine Intelligence, 40(6), 1452–1464.",
}


def list_references(text: str) -> list[str]:
    """Return the entry of each work that `text` cites, in alphabetical order."""
    return [entry for citation, entry in REFERENCES.items() if citation in text]
